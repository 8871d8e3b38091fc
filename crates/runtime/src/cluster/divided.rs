//! A source of which each process reads some partitions. The driver sees it as one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rillway_connectors::{
    Chunk, Connector, ConnectorError, Decoded, Limit, Original, Partition, PartitionId,
    PartitionState, Position, Result, Share, Source, SourceRequest,
};

use super::hand::Hand;
use super::protocol::{Polled, Reply, Request, SourceCall, View, out_of_turn};
use crate::{Endpoint, Failure};

/// An older view does not show that a partition is idle.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub(super) fn divisible(endpoint: &Endpoint) -> Option<&Arc<dyn Connector>> {
    match endpoint {
        Endpoint::External(connector) if connector.is_divisible() => Some(connector),
        _ => None,
    }
}

pub(super) struct Divided {
    connector: Arc<dyn Connector>,
    scan: usize,
    hands: Arc<[Hand]>,
    own: Box<dyn Source>,
    /// By process, after the last call.
    views: Vec<View>,
    seen: Instant,
    /// All partitions have been idle since the last chunk. One may stir before its rows come.
    was_quiet: bool,
    position: Option<Position>,
    /// An error of one share, in a poll in which others gave chunks.
    trouble: Option<ConnectorError>,
}

impl Divided {
    pub fn open(
        connector: &Arc<dyn Connector>,
        scan: usize,
        hands: &Arc<[Hand]>,
        request: SourceRequest,
    ) -> Result<Self> {
        let (index, of) = (0, hands.len() + 1);
        let share = Share { index, of };
        let mut source = Self {
            own: connector.source(SourceRequest { share, ..request })?,
            connector: connector.clone(),
            scan,
            hands: hands.clone(),
            views: Vec::new(),
            seen: Instant::now(),
            was_quiet: false,
            position: None,
            trouble: None,
        };
        source.tell_all(&SourceCall::Look).map(|()| source)
    }

    fn tell_all(&mut self, call: &SourceCall) -> Result<()> {
        self.call_all(call)?;
        self.trouble.take().map_or(Ok(()), Err)
    }

    /// Fails only if the attempt has. A source's own error is left in `trouble`.
    fn call_all(&mut self, call: &SourceCall) -> Result<Vec<Arc<dyn Chunk>>> {
        let request = Request::Source(self.scan, call.clone());
        (self.hands.iter().try_for_each(|hand| hand.send(&request))).map_err(as_outage)?;
        let (own, view) = call.make(&mut *self.own);
        let mut note = |error| _ = self.trouble.get_or_insert(error);
        let (mut chunks, mut views) = (own.map_err(&mut note).unwrap_or_default(), vec![view]);
        for (index, hand) in self.hands.iter().enumerate() {
            let Reply::Source(polled, view) = hand.reply().map_err(as_outage)? else {
                return Err(ConnectorError::Fatal(out_of_turn().to_string()));
            };
            views.push(view);
            let far = |polled| {
                let (hands, hand) = (self.hands.clone(), index);
                Arc::new(FarChunk {
                    hands,
                    hand,
                    polled,
                }) as _
            };
            match polled {
                Ok(polled) => chunks.extend(polled.into_iter().map(far)),
                Err(ConnectorError::Unavailable(cause)) => {
                    note(ConnectorError::Unavailable(format!(
                        "{}: {cause}",
                        hand.member
                    )));
                }
                Err(error) => note(error),
            }
        }
        let positions = Vec::from_iter(views.iter().map(|view| &view.position));
        if !(self.views.iter().map(|view| &view.position)).eq(positions.iter().copied()) {
            self.position = self.connector.unite(&positions);
        }
        (self.views, self.seen) = (views, Instant::now());
        Ok(chunks)
    }
}

/// The alarm has been raised, and tells the driver more.
fn as_outage(failure: Failure) -> ConnectorError {
    ConnectorError::Unavailable(failure.to_string())
}

impl SourceCall {
    pub(super) fn make(&self, source: &mut dyn Source) -> (Result<Vec<Arc<dyn Chunk>>>, View) {
        let (mut chunks, mut is_fetching) = (Vec::new(), false);
        let outcome = match *self {
            Self::Look => Ok(()),
            Self::Poll {
                bytes,
                stop_at_mark,
                ref paused,
            } => {
                let limit = Limit {
                    bytes,
                    stop_at_mark,
                    paused,
                };
                let polled = source.poll(&limit);
                is_fetching = source.is_fetching(&limit);
                polled.map(|polled| chunks = polled)
            }
            Self::Mark => source.mark(),
            Self::MarkTrigger => source.mark_trigger(),
            Self::ExpectRows => {
                source.expect_rows();
                Ok(())
            }
        };
        (outcome.map(|()| chunks), View::of(source, is_fetching))
    }
}

impl Source for Divided {
    fn poll(&mut self, limit: &Limit) -> Result<Vec<Arc<dyn Chunk>>> {
        self.trouble.take().map_or(Ok(()), Err)?;
        let mut partitions = self.views.iter().flat_map(|view| &view.partitions);
        self.was_quiet |= partitions.all(|partition| partition.state == PartitionState::Idle);
        let chunks = self.call_all(&SourceCall::Poll {
            bytes: limit.bytes.div_ceil(self.views.len()),
            stop_at_mark: limit.stop_at_mark,
            paused: limit.paused.to_vec(),
        })?;
        if !chunks.is_empty() && std::mem::take(&mut self.was_quiet) {
            self.call_all(&SourceCall::ExpectRows)?;
        }
        (self.trouble.take_if(|_| chunks.is_empty())).map_or(Ok(chunks), Err)
    }

    fn is_fetching(&self, _: &Limit) -> bool {
        self.views.iter().any(|view| view.is_fetching)
    }

    fn partitions(&self) -> Vec<Partition> {
        let partitions = self.views.iter().flat_map(|view| &view.partitions);
        let mut partitions = Vec::from_iter(partitions.cloned());
        if self.seen.elapsed() >= FRESH_FOR {
            (partitions.iter_mut()).for_each(|partition| partition.state = PartitionState::Active);
        }
        partitions
    }

    fn mark(&mut self) -> Result<()> {
        self.tell_all(&SourceCall::Mark)
    }

    fn mark_trigger(&mut self) -> Result<()> {
        self.tell_all(&SourceCall::MarkTrigger)
    }

    fn reached_mark(&self) -> bool {
        self.views.iter().all(|view| view.reached_mark)
    }

    fn position(&self) -> Position {
        self.position
            .clone()
            .expect("a commit waits until it is resumable")
    }

    fn name_reader(&mut self, query: &str) {
        self.own.name_reader(query);
    }

    fn committed(&mut self, position: &Position) {
        self.own.committed(position);
    }

    fn is_resumable(&self) -> bool {
        self.position.is_some()
    }

    fn lag(&self) -> Option<u64> {
        self.views.iter().map(|view| view.lag).sum()
    }
}

/// Stands for a chunk that a part has polled, and will decode.
pub(super) struct FarChunk {
    hands: Arc<[Hand]>,
    pub hand: usize,
    pub polled: Polled,
}

impl Chunk for FarChunk {
    fn partition(&self) -> PartitionId {
        self.polled.partition
    }

    fn bytes(&self) -> usize {
        self.polled.bytes
    }

    fn decode(&self) -> Result<Decoded> {
        Err(ConnectorError::Fatal(
            "internal error: a chunk is on another process".into(),
        ))
    }

    fn originals(&self, rows: &[u32]) -> Result<Vec<Original>> {
        let hand = &self.hands[self.hand];
        let asked = hand.send(&Request::Originals(self.polled.ticket, rows.to_vec()));
        match asked.and_then(|()| hand.reply()).map_err(as_outage)? {
            Reply::Originals(originals) => originals,
            _ => Err(ConnectorError::Fatal(out_of_turn().to_string())),
        }
    }
}
