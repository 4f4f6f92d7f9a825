//! A folder that can lose power. `shim.c` notes what the child syncs, and this discards the rest.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use annalist::testkit::Dice;

/// Compiles the shim into `folder`.
pub fn compile_shim(folder: &Path) -> io::Result<PathBuf> {
    let (source, library) = (folder.join("shim.c"), folder.join("shim.so"));
    fs::write(&source, include_str!("shim.c"))?;
    let mut cc = Command::new("cc");
    let compiled =
        cc.args(["-shared", "-fPIC", "-pthread", "-o"]).args([&library, &source]).status()?;
    if compiled.success() {
        Ok(library)
    } else {
        Err(io::Error::other("cc could not compile the shim"))
    }
}

pub struct Disk {
    /// What the child sees.
    pub root: PathBuf,
    /// The shim's journal and links.
    notes: PathBuf,
    /// What is durable, by id.
    lengths: BTreeMap<String, u64>,
    folders: BTreeMap<String, Vec<(String, String)>>,
}

impl Disk {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let (root, notes) = (folder.join("disk"), folder.join("notes"));
        fs::create_dir(&root)?;
        fs::create_dir(&notes)?;
        Ok(Self { root, notes, lengths: BTreeMap::new(), folders: BTreeMap::new() })
    }

    /// Puts the shim beneath a child. Of its syncs of paths that contain `part`, these then fail.
    pub fn mount(&self, child: &mut Command, shim: &Path, part: &str, failing: Range<u64>) {
        child.env("SHIM_FAIL_PATH", part);
        child.env("LD_PRELOAD", shim).env("SHIM_FOLDER", &self.notes);
        child.env("SHIM_FAIL_FROM", failing.start.to_string());
        child.env("SHIM_FAIL_UNTIL", failing.end.to_string());
    }

    /// Discards every appended byte, name and deletion that was not synced. Overwrites stay. With
    /// `luck`, all names stay, and each file keeps some of its unsynced end. Returns how many bytes
    /// went.
    pub fn lose_power(&mut self, luck: Option<&Dice>) -> io::Result<u64> {
        self.read_journal()?;
        let (root, next) = (self.root.clone(), self.root.with_extension("next"));
        let (id, before) = (self.note(&root, luck.is_some(), false)?, size(&root)?);
        self.rebuild(&id, &next, luck)?;
        fs::remove_dir_all(&root)?;
        fs::rename(&next, &root)?;
        fs::remove_dir_all(&self.notes)?;
        fs::create_dir(&self.notes)?;
        (self.lengths, self.folders) = Default::default();
        self.note(&root, true, true)?;
        Ok(before.saturating_sub(size(&root)?))
    }

    fn read_journal(&mut self) -> io::Result<()> {
        let path = self.notes.join("journal");
        let journal = if path.exists() { fs::read_to_string(path)? } else { String::new() };
        // The kill may have cut the last line short, and then that sync never returned.
        for line in journal.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            match Vec::from_iter(line.split_whitespace())[..] {
                ["file", id, length] => {
                    self.lengths.insert(id.into(), length.parse().map_err(io::Error::other)?);
                }
                ["folder", id, ref names @ ..] => {
                    let names = names.iter().filter_map(|entry| entry.split_once('='));
                    let names = names.filter(|(_, id)| *id != "0");
                    self.folders
                        .insert(id.into(), names.map(|(a, b)| (a.into(), b.into())).collect());
                }
                _ => return Err(io::Error::other(format!("the shim wrote {line:?}"))),
            }
        }
        Ok(())
    }

    /// Returns the id of `path`, as the shim makes it. It takes the `names` or the `bytes` beneath
    /// it to be durable.
    fn note(&mut self, path: &Path, names: bool, bytes: bool) -> io::Result<String> {
        let about = fs::metadata(path)?;
        if about.is_file() {
            let id = about.ino().to_string();
            if !self.notes.join(&id).exists() {
                fs::hard_link(path, self.notes.join(&id))?;
            }
            self.lengths.extend(bytes.then(|| (id.clone(), about.len())));
            return Ok(id);
        }
        let born = about.created()?.duration_since(UNIX_EPOCH).map_err(io::Error::other)?;
        let id = format!("{}-{}-{}", about.ino(), born.as_secs(), born.subsec_nanos());
        if names {
            let mut entries = Vec::new();
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                let id = self.note(&entry.path(), names, bytes)?;
                entries.push((entry.file_name().to_string_lossy().into_owned(), id));
            }
            self.folders.insert(id.clone(), entries);
        }
        Ok(id)
    }

    fn rebuild(&self, id: &str, to: &Path, luck: Option<&Dice>) -> io::Result<()> {
        if id.contains('-') {
            fs::create_dir(to)?;
            let mut entries = self.folders.get(id).into_iter().flatten();
            return entries.try_for_each(|(name, id)| self.rebuild(id, &to.join(name), luck));
        }
        let (file, synced) =
            (File::open(self.notes.join(id))?, self.lengths.get(id).map_or(0, |it| *it));
        let unsynced = file.metadata()?.len().saturating_sub(synced);
        let kept = synced + luck.map_or(0, |dice| dice.below(unsynced + 1));
        io::copy(&mut file.take(kept), &mut File::create(to)?).map(drop)
    }
}

fn size(path: &Path) -> io::Result<u64> {
    if path.is_file() {
        return Ok(fs::metadata(path)?.len());
    }
    fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
}

/// Copies a folder and all in it.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let copied = Command::new("cp").arg("-R").args([from, to]).status()?;
    if copied.success() { Ok(()) } else { Err(io::Error::other("cp failed")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_power_loss_leaves_only_what_was_synced() {
        let folder = tempfile::tempdir().unwrap();
        let (shim, mut disk) =
            (compile_shim(folder.path()).unwrap(), Disk::new(folder.path()).unwrap());
        let script = "printf synced > log; printf old > deleted; sync log deleted .
            printf ' and more' >> log; rm deleted; printf new > unnamed; sync unnamed";
        let mut child = Command::new("sh");
        disk.mount(child.args(["-ec", script]).current_dir(&disk.root), &shim, "", 0..0);
        assert!(child.status().unwrap().success());

        let root = disk.root.clone();
        let files =
            || ["log", "deleted", "unnamed"].map(|it| fs::read_to_string(root.join(it)).ok());
        assert_eq!(files(), [Some("synced and more".into()), None, Some("new".into())]);
        disk.lose_power(None).unwrap();
        assert_eq!(files(), [Some("synced".into()), Some("old".into()), None]);
    }
}
