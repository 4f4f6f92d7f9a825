//! The program that made `store/`. It is kept as a record: a store that it makes today proves
//! nothing about older ones, so never replace the fixture. A later format gets its own.
//!
//! `cargo run -p annalist --example make_format_1 -- FOLDER`

#[allow(dead_code, reason = "only the test reads some of it")]
mod kinds;
mod story;

use std::fs;
use std::path::PathBuf;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), annalist::BoxError> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name a new folder")?);
    fs::create_dir(&folder)?;
    story::write(&folder).await?;
    // RocksDB's notes are large, tell of the machine, and are never read back.
    for file in fs::read_dir(folder.join("db"))? {
        let file = file?;
        if ["LOG", "OPTIONS"]
            .iter()
            .any(|note| file.file_name().to_string_lossy().starts_with(note))
        {
            fs::remove_file(file.path())?;
        }
    }
    Ok(())
}
