//! A read model in SQLite, which keeps its position in the transaction that changes its rows.

use std::path::Path;

use annalist::{BoxError, Position, Recorded};
use annalist_examples::account::{Account, Event};
use rusqlite::{Connection, Result, Transaction};

pub struct Balances(Connection);

impl Balances {
    pub fn open(folder: &Path) -> Result<Self> {
        let sqlite = Connection::open(folder.join("balances.sqlite"))?;
        sqlite.execute_batch(
            "CREATE TABLE IF NOT EXISTS balances (owner TEXT PRIMARY KEY, balance INTEGER NOT NULL);
             CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, position TEXT NOT NULL);",
        )?;
        let start = Position::START.to_string();
        sqlite.execute("INSERT OR IGNORE INTO progress VALUES (1, ?1)", [start])?;
        Ok(Self(sqlite))
    }

    /// The rows show every event up to here, and no other.
    pub fn position(&self) -> Result<Position, BoxError> {
        let text: String = self.0.query_row("SELECT position FROM progress", [], |it| it.get(0))?;
        Ok(text.parse()?)
    }

    pub fn of(&self, owner: &str) -> Result<i64> {
        self.0.query_row("SELECT balance FROM balances WHERE owner = ?1", [owner], |it| it.get(0))
    }

    /// Applies the events and moves the position, in a transaction for the caller to commit.
    pub fn stage(&mut self, events: &[Recorded<Account>]) -> Result<Transaction<'_>, BoxError> {
        let transaction = self.0.transaction()?;
        for Recorded { key, event, position, .. } in events {
            let change = match *event {
                Event::Deposited { amount } => i64::try_from(amount)?,
                Event::Withdrawn { amount } => -i64::try_from(amount)?,
            };
            transaction.execute(
                "INSERT INTO balances VALUES (?1, ?2)
                 ON CONFLICT (owner) DO UPDATE SET balance = balance + ?2",
                (key, change),
            )?;
            transaction.execute("UPDATE progress SET position = ?1", [position.to_string()])?;
        }
        Ok(transaction)
    }
}
