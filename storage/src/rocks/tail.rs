//! The end of the log that the stream index does not cover yet, in memory.
//!
//! Each run has a node that points to its stream's previous one, so adding a run costs one hash
//! look-up and no allocation. A long chain also has signposts, so that a read can enter it anywhere.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::path::Path;

use ahash::AHashMap;

use super::backlog::Part;
use super::db::Db;
use super::format::Group;
use super::index;
use crate::quota::Quota;
use crate::run::Header;
use crate::{Run, StoreError, StreamId};

const RUNS_PER_SIGNPOST: u32 = 32;
const NONE: u32 = u32::MAX;

pub struct Tail {
    /// The position before its first.
    after: u64,
    groups: Vec<Group>,
    group_bytes: usize,
    nodes: Vec<Node>,
    chains: AHashMap<StreamId, Chain>,
    /// Nodes, by stream and last version.
    signposts: BTreeMap<(StreamId, u64), u32>,
}

#[derive(Clone, Copy)]
pub struct Node {
    pub position: u64,
    group: u32,
    offset: u32,
    previous: u32,
}

#[derive(Clone, Copy)]
struct Chain {
    last: u32,
    runs: u32,
}

impl Part for Tail {
    fn successor(&self) -> Self {
        let chains = AHashMap::with_capacity(self.chains.len());
        Self { nodes: Vec::with_capacity(self.nodes.len()), chains, ..Self::new(self.end()) }
    }

    fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    fn bytes(&self) -> usize {
        self.group_bytes
            + self.groups.len() * 2 * size_of::<Group>()
            + self.nodes.len() * size_of::<Node>()
            + self.chains.len() * 2 * size_of::<(StreamId, Chain)>()
    }

    fn settle(&self, db: &Db, scratch: &Path) -> Result<(), StoreError> {
        index::write(db, self, scratch)
    }
}

impl Tail {
    pub fn new(after: u64) -> Self {
        let (groups, nodes, chains, signposts) = Default::default();
        Self { after, groups, group_bytes: 0, nodes, chains, signposts }
    }

    pub fn end(&self) -> u64 {
        self.groups.last().map_or(self.after, |group| group.last)
    }

    pub fn push(&mut self, group: Group) {
        for (offset, header, position) in group.headers() {
            let index = self.nodes.len() as u32;
            let chain = self.chains.entry(header.stream).or_insert(Chain { last: NONE, runs: 0 });
            let group = self.groups.len() as u32;
            self.nodes.push(Node { position, group, offset: offset as u32, previous: chain.last });
            *chain = Chain { last: index, runs: chain.runs + 1 };
            if chain.runs.is_multiple_of(RUNS_PER_SIGNPOST) {
                self.signposts.insert((header.stream, header.last_version()), index);
            }
        }
        self.group_bytes += group.bytes.len();
        self.groups.push(group);
    }

    /// The group that holds the position above `after`.
    pub fn group_after(&self, after: u64) -> Option<&Group> {
        let index = self.groups.partition_point(|group| group.last <= after);
        self.groups.get(index).filter(|group| group.after <= after)
    }

    /// A node's header, and the whole of its encoded run.
    pub fn encoded(&self, node: Node) -> (Header, &[u8]) {
        let (group, offset) = (&self.groups[node.group as usize], node.offset as usize);
        let header = group.header(offset);
        (header, &group.bytes[offset..offset + header.run_len()])
    }

    /// A stream's nodes, from `last` backwards.
    fn chain(&self, last: u32) -> impl Iterator<Item = Node> {
        let node = |index: u32| self.nodes.get(index as usize).copied();
        std::iter::successors(node(last), move |later| node(later.previous))
    }

    /// Every node, by stream and then by version. It is a counting sort, because walking each
    /// chain would wait for memory at every step.
    pub fn sorted(&self) -> Vec<Node> {
        let mut chains: Vec<_> =
            self.chains.iter().map(|(id, &chain)| (u128::from_be_bytes(id.0), chain)).collect();
        chains.sort_unstable_by_key(|&(id, _)| id);
        let (mut places, mut end) = (vec![0; self.nodes.len()], 0);
        for (_, chain) in chains {
            end += chain.runs;
            places[chain.last as usize] = end - 1;
        }
        let mut sorted = self.nodes.clone();
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let place = places[index];
            sorted[place as usize] = *node;
            if node.previous != NONE {
                places[node.previous as usize] = place - 1;
            }
        }
        sorted
    }

    /// Touches these nodes' runs, so that their cache misses overlap.
    pub fn prefetch(&self, nodes: &[Node]) {
        let touch = |node: &Node| {
            let run = &self.groups[node.group as usize].bytes[node.offset as usize..];
            run.iter().step_by(64).take(3).fold(0, |all, byte| all ^ byte)
        };
        std::hint::black_box(nodes.iter().map(touch).fold(0, |all, bytes| all ^ bytes));
    }

    /// Adds a stream's entries above version `after` to `runs`.
    pub fn read(
        &self,
        id: StreamId,
        mut after: u64,
        quota: &mut Quota,
        runs: &mut Vec<Run>,
    ) -> Result<(), StoreError> {
        let Some(chain) = self.chains.get(&id) else { return Ok(()) };
        let signposts = self.signposts.range((Excluded((id, after)), Included((id, u64::MAX))));
        let mut stretch = Vec::new();
        for last in signposts.map(|(_, &node)| node).chain([chain.last]) {
            let headers = self.chain(last).map(|node| (node, self.encoded(node).0));
            stretch.extend(headers.take_while(|(_, header)| header.last_version() > after));
            while let Some((node, header)) = stretch.pop() {
                if quota.is_spent() {
                    return Ok(());
                }
                let bytes = &self.groups[node.group as usize].bytes;
                quota.take(
                    Run::at(bytes, node.offset as usize, header, node.position),
                    after,
                    runs,
                )?;
                after = header.last_version();
            }
        }
        Ok(())
    }
}
