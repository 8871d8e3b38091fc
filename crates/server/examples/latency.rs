//! The sender and the client of `bench/run latency`: writes events to a socket at a fixed rate, and
//! times each result from the moment at which the write of its cause was due.
//!
//! Events are numbered from 0, and a result row is the number of the event that completes it.
//!
//! The argument is a [`Load`] in JSON. The program prints the port that it listens on, and reads a
//! line: a [`Server`] to ask for the results, or `null` if they will follow as [`MicroBatch`] lines.
//! It prints `sent` after the last write, and the figures in JSON once every row has come.

use std::io::{self, Write};
use std::net::TcpStream;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs, process, thread};

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow_flight::{FlightClient, Ticket};
use futures::channel::mpsc;
use futures::stream::LocalBoxStream;
use futures::{StreamExt, TryStreamExt, future};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::transport::Endpoint;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Every time here is in nanoseconds.
const SECOND: i64 = 1_000_000_000;
/// How long a row too many may take to show itself.
const LINGER: Duration = Duration::from_millis(200);
const ENDED: &str = "the stream ended";

#[derive(Clone, Copy, Deserialize)]
struct Load {
    rate: usize,
    /// Events in one write.
    burst: usize,
    seconds: usize,
    warm_up: usize,
    keys: usize,
    /// The events that cause a result are this one, and every `step`th after it.
    first: usize,
    step: usize,
    /// Whether a result also answers for the earlier events of its key.
    folds: bool,
    /// In seconds: for the engine to connect, and for the last row.
    patience: u64,
}

impl Load {
    fn events(&self) -> usize {
        self.rate * (self.warm_up + self.seconds)
    }

    fn causes(&self) -> impl Iterator<Item = usize> {
        (self.first..self.events()).step_by(self.step)
    }

    fn is_cause(&self, event: usize) -> bool {
        (self.first..self.events()).contains(&event)
            && (event - self.first).is_multiple_of(self.step)
    }

    /// From the start to the intended write of `event`.
    fn due(&self, event: usize) -> i64 {
        (event - event % self.burst) as i64 * SECOND / self.rate as i64
    }
}

#[derive(Deserialize)]
struct Server {
    address: String,
    sql: String,
}

/// What an engine with no client says of the rows that its sink had `at` a time.
#[derive(Deserialize)]
struct MicroBatch {
    size: usize,
    newest: usize,
    at: i64,
}

enum Arrival {
    Rows(RecordBatch, i64),
    Summary(MicroBatch),
}

type Arrivals = LocalBoxStream<'static, Result<Arrival>>;

/// The wall clock, which an engine's own reports also use.
fn now() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.unwrap_or_default().as_nanos() as i64
}

struct Sent {
    start: i64,
    /// How late each write began.
    delays: Vec<i64>,
}

/// Keeps to its schedule however slow the reader: a late write does not put off the next.
fn send(mut connection: TcpStream, load: Load) -> io::Result<Sent> {
    connection.set_nonblocking(false)?;
    connection.set_nodelay(true)?;
    let mut delays = Vec::with_capacity(load.events().div_ceil(load.burst));
    let (mut text, start) = (Vec::new(), now());
    for first in (0..load.events()).step_by(load.burst) {
        text.clear();
        for n in first..load.events().min(first + load.burst) {
            let (k, ms) = (n % load.keys, n * 1000 / load.rate);
            writeln!(text, r#"{{"n":{n},"k":{k},"ms":{ms}}}"#)?;
        }
        let due = start + load.due(first);
        if let Ok(early) = u64::try_from(due - now()) {
            thread::sleep(Duration::from_nanos(early));
        }
        delays.push(now() - due);
        connection.write_all(&text)?;
    }
    Ok(Sent { start, delays })
}

async fn ask(server: Server) -> Result<Arrivals> {
    let endpoint = Endpoint::from_shared(format!("http://{}", server.address))?;
    let mut client = FlightClient::new(endpoint.connect().await?);
    let batches = client.do_get(Ticket::new(server.sql)).await?;
    let filled = batches.try_filter(|batch| future::ready(batch.num_rows() > 0));
    let arrivals = filled.map_ok(|batch| Arrival::Rows(batch, now()));
    Ok(arrivals.err_into().boxed_local())
}

fn read_summaries() -> Arrivals {
    let (sender, lines) = mpsc::unbounded::<io::Result<String>>();
    thread::spawn(move || {
        for line in io::stdin().lines() {
            sender.unbounded_send(line).ok();
        }
    });
    let parse = |line: io::Result<String>| -> Result<Arrival> {
        Ok(Arrival::Summary(serde_json::from_str(&line?)?))
    };
    lines.map(parse).boxed_local()
}

/// Checks the results as they come.
struct Tally {
    load: Load,
    /// By event: when a result first answered for it.
    answered: Vec<Option<i64>>,
    /// By event: whether it has come as a row.
    given: Vec<bool>,
    count: usize,
}

impl Tally {
    fn new(load: Load) -> Self {
        Self {
            load,
            answered: vec![None; load.events()],
            given: vec![false; load.events()],
            count: 0,
        }
    }

    fn add(&mut self, arrival: Arrival) -> Result<()> {
        match arrival {
            Arrival::Rows(batch, at) => self.add_rows(&batch, at),
            Arrival::Summary(batch) => self.add_summary(&batch),
        }
    }

    fn add_rows(&mut self, batch: &RecordBatch, at: i64) -> Result<()> {
        let column = batch.column_by_name("cause");
        let rows: &Int64Array = column
            .and_then(|column| column.as_primitive_opt::<Int64Type>())
            .filter(|rows| rows.null_count() == 0)
            .ok_or("the result needs a column `cause` of BIGINT, with no nulls")?;
        for &row in rows.values().iter() {
            self.add_row(usize::try_from(row).unwrap_or(usize::MAX), at)?;
        }
        Ok(())
    }

    fn add_summary(&mut self, batch: &MicroBatch) -> Result<()> {
        let MicroBatch { size, newest, at } = *batch;
        let load = self.load;
        let awaited = load.causes().skip(self.count);
        let new: Vec<usize> = awaited.take_while(|&cause| cause <= newest).collect();
        let rows = match load.folds {
            true => &new[new.len().saturating_sub(load.keys)..],
            false => &new[..],
        };
        if rows.len() != size || rows.last() != Some(&newest) {
            let causes = new.len();
            let fault = format!("a micro-batch has {size} rows up to {newest} for {causes} causes");
            return Err(fault.into());
        }
        rows.iter().try_for_each(|&row| self.add_row(row, at))
    }

    fn add_row(&mut self, row: usize, at: i64) -> Result<()> {
        if !self.load.is_cause(row) || std::mem::replace(&mut self.given[row], true) {
            return Err(format!("row {row} is wrong, or came twice").into());
        }
        let mut next = Some(row);
        while let Some(event) = next.filter(|&event| self.answered[event].is_none()) {
            self.answered[event] = Some(at);
            self.count += 1;
            next = (event.checked_sub(self.load.keys)).filter(|_| self.load.folds);
        }
        Ok(())
    }

    /// In milliseconds, without the warm-up.
    fn figures(&self, mut sent: Sent) -> Result<Value> {
        let load = self.load;
        let mut seconds = vec![Vec::<i64>::new(); load.warm_up + load.seconds];
        for cause in load.causes() {
            let (due, at) = (load.due(cause), self.answered[cause]);
            seconds[(due / SECOND) as usize].extend(at.map(|at| at - sent.start - due));
        }
        let seconds = &mut seconds[load.warm_up..];
        let mut all: Vec<i64> = seconds.concat();
        let p50 = percentile(&mut all, 50).ok_or("no result is due after the warm-up")?;
        let each_second = seconds.iter_mut().filter_map(|waits| percentile(waits, 99));
        let worst_second = each_second.reduce(f64::max);
        Ok(json!({
            "p50": p50,
            "p99": percentile(&mut all, 99),
            "worst_second": worst_second,
            "greatest": percentile(&mut all, 100),
            "sender_p99": percentile(&mut sent.delays, 99),
        }))
    }
}

/// By nearest rank, in milliseconds.
fn percentile(times: &mut [i64], percent: usize) -> Option<f64> {
    let rank = (times.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(*times.select_nth_unstable(rank).1 as f64 / 1e6)
}

async fn measure() -> Result<Value> {
    let load = env::args().nth(1).ok_or("usage: latency LOAD_AS_JSON")?;
    let load: Load = serde_json::from_str(&load)?;
    if [load.rate, load.burst, load.keys, load.step].contains(&0) {
        return Err("rate, burst, keys and step must be positive".into());
    }
    // A sleep may otherwise last 50 µs longer. The sender's thread inherits this.
    fs::write("/proc/self/timerslack_ns", "1")?;
    let patience = Duration::from_secs(load.patience);
    let (mut tally, causes) = (Tally::new(load), load.causes().count());

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let mut arrivals = match serde_json::from_str::<Option<Server>>(&line)? {
        Some(server) => ask(server).await?,
        None => read_summaries(),
    };
    let accepted = timeout(patience, listener.accept()).await;
    let (connection, _) = accepted.map_err(|_| "the engine has not connected")??;
    let connection = connection.into_std()?;
    drop(listener);

    let mut sending = tokio::task::spawn_blocking(move || send(connection, load));
    let sent = loop {
        tokio::select! {
            sent = &mut sending => break sent??,
            arrival = arrivals.next() => tally.add(arrival.ok_or(ENDED)??)?,
        }
    };
    println!("sent");

    let deadline = Instant::now() + patience;
    while tally.count < causes {
        let arrival = timeout_at(deadline, arrivals.next()).await;
        let missing = |_| format!("rows are missing {patience:?} after the last write");
        tally.add(arrival.map_err(missing)?.ok_or(ENDED)??)?;
    }
    while let Ok(Some(arrival)) = timeout(LINGER, arrivals.next()).await {
        tally.add(arrival?)?;
    }
    tally.figures(sent)
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    match measure().await {
        Ok(figures) => println!("{figures}"),
        Err(error) => {
            eprintln!("{error}");
            // Returning would wait for the sender.
            process::exit(1);
        }
    }
}
