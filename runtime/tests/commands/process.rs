//! A job in a process of its own, and the files that it leaves.

#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::{env, fs};

const FOLDER: &str = "ANNALIST_TEST_FOLDER";

/// One of this binary's ignored tests, running as a process. Dropping it kills the process.
pub struct Job {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Job {
    pub fn start(test: &str, folder: &Path) -> Self {
        Self::through(Command::new(env::current_exe().unwrap()), test, folder)
    }

    /// `command` must end in the path of a test binary.
    pub fn through(mut command: Command, test: &str, folder: &Path) -> Self {
        command.args(["--exact", test, "--ignored", "--nocapture"]).env(FOLDER, folder);
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    /// The job's folder, if this process is a job.
    pub fn folder() -> Option<PathBuf> {
        env::var_os(FOLDER).map(PathBuf::from)
    }

    /// Tells the test something. It panics if the test has gone.
    pub fn report(text: impl std::fmt::Display) {
        println!("report: {text}");
    }

    /// What the job reports, until it ends.
    pub fn reports(&mut self) -> impl Iterator<Item = String> {
        let lines = (&mut self.output).lines().map(Result::unwrap);
        lines.filter_map(|line| Some(line.split_once("report: ")?.1.to_owned()))
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
    }

    /// Waits for its end, and returns the remaining reports.
    pub fn end(mut self) -> (Vec<String>, ExitStatus) {
        (self.reports().collect(), self.process.wait().unwrap())
    }

    /// Like [`end`](Self::end), for a job that must exit with code 0.
    pub fn succeed(self) -> Vec<String> {
        let (reports, status) = self.end();
        assert!(status.success(), "the job ended with {status}");
        reports
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The bytes of each file under a folder. RocksDB may remove one meanwhile.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let (folders, plain): (Vec<_>, Vec<_>) = paths.partition(|path| path.is_dir());
    let plain = plain.into_iter().filter_map(|path| fs::read(&path).ok().map(|it| (path, it)));
    plain.chain(folders.iter().flat_map(|folder| files(folder))).collect()
}
