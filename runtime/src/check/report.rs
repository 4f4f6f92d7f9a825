//! What the check before a deploy found.

use std::collections::BTreeMap;
use std::fmt;

use crate::Address;

/// How many findings are kept for each problem of each kind, so that a common one hides no other.
const MOST_ALIKE: u64 = 100;
/// How many characters of a cause are kept. It can quote a stored value.
const LONGEST_CAUSE: usize = 500;

/// What [`Builder::check`](crate::Builder::check) found. It prints as a report for people.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "a check that found problems still returns `Ok`: ask `is_clean`"]
pub struct Report {
    /// How many entities the store has.
    pub entities: u64,
    /// How many receipts that have not expired.
    pub receipts: u64,
    /// How many timers and messages.
    pub commands: u64,
    /// What would fail or differ: the first 100 of each problem of each kind.
    pub findings: Vec<Finding>,
    /// How many more findings there were.
    pub omitted: u64,
    /// The kinds that are stored and not registered, with how many entities and commands each has.
    pub unregistered: BTreeMap<String, u64>,
    alike: BTreeMap<(Option<String>, Problem), u64>,
}

/// One stored thing that today's code would fail on, or read differently.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// Whose it is. `None` for the receipt of an entity with no events, whose key is not stored.
    pub entity: Option<Address>,
    /// What it is.
    pub problem: Problem,
    /// What is wrong with it.
    pub cause: String,
}

/// What a [`Finding`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Problem {
    /// The entity's key, trimmed state or events cannot be read, or `apply` panics.
    Replay,
    /// The entity's state breaks [`Entity::check`](crate::Entity::check).
    Invariant,
    /// A snapshot that today's code would use differs from the replay, or does not decode.
    Snapshot,
    /// A receipt's command, reply or rejection does not decode, so a retry would fail.
    Receipt,
    /// A timer's command does not decode, so it would be parked.
    Timer,
    /// A message does not decode, so it would be parked.
    Message,
    /// A message's follow-up does not decode, so it would be parked.
    FollowUp,
}

impl Report {
    /// Whether today's code reads all that is stored, and reads it the same.
    pub fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.unregistered.is_empty()
    }

    pub(super) fn note(&mut self, entity: Option<Address>, problem: Problem, cause: String) {
        let kind = entity.as_ref().map(|entity| entity.kind().to_owned());
        let alike = self.alike.entry((kind, problem)).or_default();
        *alike += 1;
        if *alike > MOST_ALIKE {
            self.omitted += 1;
            return;
        }
        let cause = match cause.char_indices().nth(LONGEST_CAUSE) {
            Some((end, _)) => format!("{}…", &cause[..end]),
            None => cause,
        };
        self.findings.push(Finding { entity, problem, cause });
    }

    pub(super) fn note_unregistered(&mut self, kind: &str) {
        *self.unregistered.entry(kind.into()).or_default() += 1;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { entities, receipts, commands, .. } = self;
        write!(
            f,
            "Checked entities: {entities}, receipts: {receipts}, timers and messages: {commands}. "
        )?;
        match self.alike.values().sum::<u64>() + self.unregistered.len() as u64 {
            0 => write!(f, "No problems.")?,
            count => write!(f, "Problems: {count}.")?,
        }
        for (kind, count) in &self.unregistered {
            write!(
                f,
                "\n\nThe kind {kind:?} is not registered. Its entities and commands: {count}"
            )?;
        }
        for ((kind, problem), count) in &self.alike {
            write!(
                f,
                "\n\n{} of {}: {count}",
                problem.heading(),
                kind.as_deref().unwrap_or("no known kind")
            )?;
            let is_alike = |it: &&Finding| {
                it.problem == *problem && it.entity.as_ref().map(Address::kind) == kind.as_deref()
            };
            self.findings.iter().filter(is_alike).try_for_each(|it| write!(f, "\n  {it}"))?;
            if *count > MOST_ALIKE {
                write!(f, "\n  and {} more", count - MOST_ALIKE)?;
            }
        }
        Ok(())
    }
}

impl Problem {
    fn heading(self) -> &'static str {
        match self {
            Self::Replay => "Failed replays",
            Self::Invariant => "Broken invariants",
            Self::Snapshot => "Wrong snapshots",
            Self::Receipt => "Unreadable receipts",
            Self::Timer => "Unreadable timers",
            Self::Message => "Unreadable messages",
            Self::FollowUp => "Unreadable follow-ups",
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.entity {
            Some(entity) => write!(f, "{entity}: ")?,
            None => write!(f, "an entity with no events: ")?,
        }
        // A cause can quote stored text, which must not forge a line or steer a terminal.
        self.cause.chars().try_for_each(|char| match char {
            '"' | '\'' | '\\' => write!(f, "{char}"),
            _ => write!(f, "{}", char.escape_debug()),
        })
    }
}
