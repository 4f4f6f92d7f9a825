//! `annalist bench`, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use annalist::Runtime;

fn command(folder: &Path, options: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_annalist"));
    command.current_dir(folder).arg("bench").args(options.split(' '));
    command
}

fn bench(folder: &Path, options: &str) -> Output {
    command(folder, options).output().unwrap()
}

fn names(folder: &Path) -> Vec<String> {
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    fs::read_dir(folder).unwrap().map(Result::unwrap).map(name).collect()
}

#[test]
fn it_prints_json_and_leaves_only_its_plot() {
    let folder = tempfile::tempdir().unwrap();
    let loads = "--callers 2,8 --rate 200 --keys 50 --zipf 1 --idempotent";
    let ran =
        bench(folder.path(), &format!(". {loads} --seconds 0.5 --warm-up 0 --json --svg a.svg"));
    assert!(ran.status.success(), "{ran:?}");
    let report: serde_json::Value = serde_json::from_slice(&ran.stdout).unwrap();
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| &run["callers"])), [2, 8, 4096]);
    assert!(runs.iter().all(|run| run["rate"] != 0.0 && run["keys"]["zipf"]["keys"] == 50));
    assert_eq!(names(folder.path()), ["a.svg"]);
    assert!(fs::read_to_string(folder.path().join("a.svg")).unwrap().starts_with("<svg"));
}

#[tokio::test]
async fn each_mistake_has_its_exit_code() {
    let folder = tempfile::tempdir().unwrap();
    Runtime::builder().open(folder.path().join("store")).await.unwrap().shutdown().await.unwrap();
    for (options, code, says) in [
        (". --callers 1,0", 2, "callers must be"),
        (". --seconds nan", 2, "number of seconds"),
        ("mistyped", 3, "mistyped"),
        ("store", 5, "is a store"),
    ] {
        let ran = bench(folder.path(), options);
        assert_eq!(ran.status.code(), Some(code), "{ran:?}");
        assert!(String::from_utf8_lossy(&ran.stderr).contains(says), "{ran:?}");
    }
    assert_eq!(names(folder.path()), ["store"]);
}

#[cfg(unix)]
#[test]
fn an_interrupt_removes_the_scratch_store() {
    fn has_store(folder: &Path) -> bool {
        let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name() == "ANNALIST" || has_store(&entry.path()))
    }
    let folder = tempfile::tempdir().unwrap();
    let mut child =
        command(folder.path(), ". --callers 8 --seconds 60").stderr(Stdio::null()).spawn().unwrap();
    while !has_store(folder.path()) {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(names(folder.path()), [""; 0]);
}
