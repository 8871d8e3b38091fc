//! What a coordinator and the parts of its queries say to each other.

use rillway_cluster::Door;
use rillway_connectors::wire::Raw;
use rillway_connectors::{ConnectorError, Original, Partition, PartitionId, Position, Source};
use rillway_plan::StreamPlan;
use rillway_state::Parcel;
use serde::{Deserialize, Serialize};

use super::vault::VaultAddress;
use crate::Failure;
use crate::clock::Observation;
use crate::dataflow::{Cue, Layout, Order, Report};

/// The first message on a link to a worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Purpose {
    Part(Box<Charge>),
    /// timely's link from an earlier process of the attempt.
    Exchange {
        attempt: u128,
        from: usize,
    },
    /// State that is soon to be asked for. The answer comes once it is there.
    Fetch(VaultAddress, Vec<Parcel>),
    /// Asks a worker that joins whether it sees the vault.
    Trial(VaultAddress),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Charge {
    pub attempt: u128,
    pub recipe: Raw,
    pub outline: Outline,
    pub layout: Layout,
    pub process: usize,
    /// Those of the processes after this one.
    pub doors: Vec<Door>,
    pub vault: VaultAddress,
    pub writer: String,
    /// The epoch, watermark and clock that the state is from.
    pub restored: (u64, i64, i64),
    /// By stateful operator.
    pub state: Vec<Vec<Parcel>>,
    /// By scan, where the source is divided.
    pub positions: Vec<Option<Position>>,
}

/// Each process plans the query for itself, and all must get the same.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Outline(Vec<(Vec<usize>, Option<String>)>);

impl Outline {
    pub fn of(plan: &StreamPlan) -> Self {
        let nodes = plan.nodes.iter();
        Self(Vec::from_iter(
            nodes.map(|n| (n.inputs().to_vec(), n.state_signature())),
        ))
    }
}

/// Names a chunk that a part holds.
pub(super) type Ticket = u64;

/// Each has one `Reply`.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// All parts are ready, so link up and start the workers.
    Connect,
    Source(usize, SourceCall),
    /// Loans, with their scans.
    Borrow(Vec<(usize, Raw)>),
    Step {
        cue: Cue,
        /// Each one's place in the step.
        chunks: Vec<(usize, Ticket)>,
        seals: bool,
    },
    /// Of a chunk of the last step.
    Originals(Ticket, Vec<u32>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum SourceCall {
    Look,
    Poll {
        bytes: usize,
        stop_at_mark: bool,
        paused: Vec<PartitionId>,
    },
    Mark,
    MarkTrigger,
    ExpectRows,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    Reply(Reply),
    /// A source has news.
    Woken,
    /// Its caches must be emptied.
    Crowded,
    Sealed(Sealed),
    Failed(Failure),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Ready,
    /// The process that it cannot reach, and why.
    CutOff(usize, String),
    Source(Result<Vec<Polled>, ConnectorError>, View),
    Borrowed(Vec<Option<Ticket>>),
    Stepped(Box<Stepped>),
    Originals(Result<Vec<Original>, ConnectorError>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Polled {
    pub ticket: Ticket,
    pub partition: PartitionId,
    pub bytes: usize,
}

/// A source after a call.
#[derive(Serialize, Deserialize)]
pub(super) struct View {
    pub partitions: Vec<Partition>,
    pub position: Position,
    pub reached_mark: bool,
    /// Under the limit of the call, if that was a poll.
    pub is_fetching: bool,
    pub lag: Option<u64>,
}

impl View {
    pub fn of(source: &dyn Source, is_fetching: bool) -> Self {
        Self {
            partitions: source.partitions(),
            position: source.position(),
            reached_mark: source.reached_mark(),
            is_fetching,
            lag: source.lag(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stepped {
    pub report: Report,
    pub payloads: Vec<(Order, Raw)>,
    /// Those that no exchange has carried.
    pub observations: Vec<Observation>,
    pub is_behind: bool,
    pub is_crowded: bool,
}

/// A part's state at the end of an epoch is in the vault.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sealed {
    /// All of it, by stateful operator.
    pub state: Vec<Vec<Parcel>>,
    /// The names of runs that a later epoch will use.
    pub coming: Vec<String>,
    /// From the sink's deputy.
    pub payloads: Vec<Raw>,
}

pub(super) fn out_of_turn() -> Failure {
    Failure::Fatal("internal error: a worker has answered another question".into())
}
