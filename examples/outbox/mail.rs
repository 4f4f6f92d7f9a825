//! Stands in for a mail service that takes an idempotency key: a folder, with a file for each key.

use std::io;
use std::path::{Path, PathBuf};

use tokio::io::AsyncWriteExt;

#[derive(Clone)]
pub struct Mail {
    sent: PathBuf,
    requests: PathBuf,
}

impl Mail {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let (sent, requests) = (folder.join("sent"), folder.join("requests"));
        std::fs::create_dir_all(&sent).map(|()| Self { sent, requests })
    }

    /// However often it gets one `id`, it makes one mail.
    pub async fn send(&self, id: &str, text: &str) -> io::Result<()> {
        let mut requests =
            tokio::fs::File::options().create(true).append(true).open(&self.requests).await?;
        requests.write_all(b".").await?;
        requests.flush().await?;
        tokio::fs::write(self.sent.join(id), text).await
    }

    /// How many requests it has had, and the mails that they made.
    pub fn audit(&self) -> io::Result<(u64, Vec<String>)> {
        let mails = self.sent.read_dir()?.map(|file| std::fs::read_to_string(file?.path()));
        Ok((self.requests.metadata()?.len(), mails.collect::<io::Result<_>>()?))
    }
}
