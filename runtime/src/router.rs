//! Shards keys over partitions.

use annalist_storage::StreamId;

use crate::partition::Partition;

pub(crate) struct Router {
    pub partitions: Box<[Partition]>,
}

impl Router {
    pub fn new(partitions: usize) -> Self {
        Self { partitions: (0..partitions).map(|_| Partition::default()).collect() }
    }

    /// A stream's id is already a stable, uniform hash of kind and key.
    #[inline]
    pub fn partition(&self, id: StreamId) -> &Partition {
        let hash = u128::from_le_bytes(id.0) as u32;
        &self.partitions[((u64::from(hash) * self.partitions.len() as u64) >> 32) as usize]
    }

    pub fn wake_all(&self) {
        self.partitions.iter().for_each(Partition::wake);
    }
}
