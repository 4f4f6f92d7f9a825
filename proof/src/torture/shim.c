// Preloaded into the child. It writes down what each sync made durable, and fails syncs on demand.
//
// SHIM_FOLDER gets a journal, and a link to each file that it mentions, named for its inode. So a
// file outlives a deletion that was never synced, and no inode is used twice.
//   file ID LENGTH              this much of the file is durable
//   folder ID NAME=ID ...       these names are durable
// The syncs of paths that contain SHIM_FAIL_PATH are counted from 0. Those from SHIM_FAIL_FROM, up
// to SHIM_FAIL_UNTIL, fail with EIO.

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// One sync at a time, so that the journal's order is the true one.
static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
static long syncs;

// Prints the id of an open file. A folder cannot be linked to, so its time of birth is part of it.
static struct statx identify(int fd, FILE *line) {
  struct statx it;
  if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &it)) abort();
  if (S_ISDIR(it.stx_mode)) {
    fprintf(line, "%llu-%lld-%u", it.stx_ino, it.stx_btime.tv_sec, it.stx_btime.tv_nsec);
    return it;
  }
  char from[64], to[4096];
  snprintf(from, sizeof from, "/proc/self/fd/%d", fd);
  snprintf(to, sizeof to, "%s/%llu", getenv("SHIM_FOLDER"), it.stx_ino);
  int kept = !linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW) || errno == EEXIST;
  // A file that has just lost its last name gets the id of no file.
  fprintf(line, "%llu", kept ? it.stx_ino : 0);
  return it;
}

static void list(int folder, FILE *line) {
  DIR *names = fdopendir(openat(folder, ".", O_RDONLY | O_DIRECTORY));
  if (!names) return;
  for (struct dirent *entry; (entry = readdir(names));) {
    if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
    int fd = openat(folder, entry->d_name, O_PATH);
    if (fd < 0) continue;
    fprintf(line, " %s=", entry->d_name);
    identify(fd, line);
    close(fd);
  }
  closedir(names);
}

// What is there before the call is durable once it has returned.
static int record(int fd, long call) {
  char *text, path[4096];
  size_t length;
  struct stat kind;
  if (fstat(fd, &kind)) return -1;
  FILE *line = open_memstream(&text, &length);
  fputs(S_ISDIR(kind.st_mode) ? "folder " : "file ", line);
  struct statx it = identify(fd, line);
  if (S_ISDIR(kind.st_mode)) {
    list(fd, line);
  } else {
    fprintf(line, " %llu", it.stx_size);
  }
  fputc('\n', line);
  fclose(line);

  int result = syscall(call, fd);
  if (!result) {
    snprintf(path, sizeof path, "%s/journal", getenv("SHIM_FOLDER"));
    int journal = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (write(journal, text, length) != (ssize_t)length) abort();
    close(journal);
  }
  free(text);
  return result;
}

static int sync_or_fail(int fd, long call) {
  char link[64], path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  if (readlink(link, path, sizeof path - 1) < 0) return -1;
  pthread_mutex_lock(&one_at_a_time);
  long number = strstr(path, getenv("SHIM_FAIL_PATH")) ? syncs++ : -1;
  int result = -1, error = EIO;
  if (number < atol(getenv("SHIM_FAIL_FROM")) || number >= atol(getenv("SHIM_FAIL_UNTIL"))) {
    result = record(fd, call);
    error = errno;
  } else {
    dprintf(STDOUT_FILENO, "\"SyncFailed\"\n");
  }
  pthread_mutex_unlock(&one_at_a_time);
  errno = error;
  return result;
}

int fsync(int fd) { return sync_or_fail(fd, SYS_fsync); }

int fdatasync(int fd) { return sync_or_fail(fd, SYS_fdatasync); }
