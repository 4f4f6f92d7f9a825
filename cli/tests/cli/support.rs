use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use annalist::{Runtime, TestClock};
use serde_json::Value;
use tempfile::TempDir;

use crate::kinds;

/// A working directory for the binary. Its store, if it has one, is `data`.
pub struct Place(TempDir);

impl Place {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a store that has one of everything.
    pub async fn stocked() -> Self {
        let place = Self::empty();
        crate::story::write(&place.path("data")).await.unwrap();
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub async fn open(&self, name: &str) -> Runtime {
        kinds::builder(&TestClock::at(kinds::start())).open(self.path(name)).await.unwrap()
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_annalist"));
        command.args(line.split(' ')).current_dir(&self.0);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The exit code, standard output and standard error.
    pub fn run(&self, line: &str) -> (i32, String, String) {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    /// The output of a command that succeeds with nothing to remark.
    pub fn text(&self, line: &str) -> String {
        let (code, stdout, stderr) = self.run(line);
        assert_eq!((code, stderr.as_str()), (0, ""), "{line}");
        stdout
    }

    pub fn json(&self, line: &str) -> Vec<Value> {
        let text = self.text(&format!("{line} --json"));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, expected: i32, saying: &str) {
        let (code, _, stderr) = self.run(line);
        assert!(code == expected && stderr.contains(saying), "{line}: exit {code}, {stderr}");
    }

    /// Every file and folder in it.
    pub fn files(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let (mut files, mut folders) = (BTreeMap::new(), vec![self.0.path().to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in folder.read_dir().unwrap().map(|file| file.unwrap().path()) {
                folders.extend(path.is_dir().then(|| path.clone()));
                files.insert(path.clone(), std::fs::read(path).ok());
            }
        }
        files
    }
}

/// One field of each object.
pub fn column(objects: &[Value], name: &str) -> Value {
    objects.iter().map(|object| object[name].clone()).collect()
}

/// The database's files with this extension.
pub fn database_files(store: &Path, extension: &str) -> Vec<PathBuf> {
    let files = store.join("db").read_dir().unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}
