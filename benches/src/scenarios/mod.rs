//! Every scenario, by group.

mod core;

use anyhow::{Result, ensure};
use futures::future::LocalBoxFuture;

use crate::round::Round;
use crate::row::Row;

pub struct Scenario {
    pub name: &'static str,
    about: &'static str,
    pub rounds: u32,
    /// It runs only when it is named itself.
    apart: bool,
    pub run: fn(&Round) -> LocalBoxFuture<'_, Result<Vec<Row>>>,
}

impl Scenario {
    /// For one whose single round takes long enough.
    const fn once(self) -> Self {
        Self { rounds: 1, ..self }
    }
}

macro_rules! scenario {
    ($name:literal, $run:path, $about:literal) => {
        Scenario {
            name: $name,
            about: $about,
            rounds: 3,
            apart: false,
            run: |it| Box::pin($run(it)),
        }
    };
}
use scenario;

const GROUPS: &[(&str, &[Scenario])] = &[("core", core::SCENARIOS)];

/// The scenarios that these names and groups stand for.
pub fn select(names: &[String]) -> Result<Vec<&'static Scenario>> {
    let all = || GROUPS.iter().flat_map(|(group, all)| all.iter().map(move |it| (*group, it)));
    let picks = |name: &str, (group, it): (&str, &Scenario)| {
        name == it.name || (!it.apart && (name == group || name == "all"))
    };
    for name in names {
        ensure!(all().any(|it| picks(name, it)), "`{name}` is no scenario or group: see --help");
    }
    Ok(all().filter(|&it| names.iter().any(|name| picks(name, it))).map(|(_, it)| it).collect())
}

pub fn help() -> String {
    let group = |(group, scenarios): &(&str, &[Scenario])| {
        let lines = scenarios.iter().map(|it| format!("  {:<15} {}\n", it.name, it.about));
        format!("Group {group}:\n{}", lines.collect::<String>())
    };
    GROUPS.iter().map(group).collect::<Vec<_>>().join("\n")
}
