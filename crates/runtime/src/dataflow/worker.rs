//! One worker's part of a step: decode, then one round of operators after each exchange.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, UInt32Array};
use rillway_connectors::{Chunk, Encoded, Encoder, Original};
use rillway_keyed::{Backing, Pacing, key_groups, owner};
use rillway_operators::{
    Operator, OperatorError, Output, Placement, Routing, Rows, SetAside, Tick,
};
use rillway_plan::{EmitMode, Node, NodeId};
use rillway_state::Table;

use super::exchange::Delivery;
use super::fan_out::FanOut;
use super::mail::Mail;
use super::origins;
use super::step::{Grounds, Order, Rejection, Report, ScanChunk, Step, Untraced};
use super::topology::{Edge, Topology};
use crate::clock::{Observation, Span};
use crate::{Failure, Job, NodeWork, Result, Runtime};

/// How much stored state an operator loads in one step, on one worker, to close it.
const CLOSING_BYTES: usize = 2 << 20;

/// What all workers of an attempt share.
pub(crate) struct Blueprints {
    pub topology: Arc<Topology>,
    /// By node.
    backings: Vec<Option<Arc<dyn Backing>>>,
    restored: Option<Tick>,
    /// How much stored state a cache may load in one step, to close it.
    closing_bytes: usize,
    /// For each worker.
    fan_out_bytes: usize,
    encoder: Arc<dyn Encoder>,
}

impl Blueprints {
    /// `tables` are those of the stateful operators, as they were at the epoch, watermark and time
    /// in `restored`.
    pub fn new<'a>(
        runtime: &Runtime,
        job: &Job,
        topology: Arc<Topology>,
        mut tables: impl Iterator<Item = &'a Table>,
        (epoch, watermark, now): (u64, i64, i64),
        workers: usize,
        encoder: &Arc<dyn Encoder>,
    ) -> Self {
        let backings = job.plan.nodes.iter().map(|node| {
            let table = node.state_signature().and_then(|_| tables.next())?;
            Some(Arc::new(table.clone()) as Arc<dyn Backing>)
        });
        Self {
            topology,
            backings: backings.collect(),
            restored: (epoch > 0).then_some(Tick {
                late_before: watermark,
                watermark,
                now,
                emit: true,
            }),
            closing_bytes: CLOSING_BYTES.min(job.cache.unwrap_or(usize::MAX)),
            fan_out_bytes: runtime.memory.budget.fan_out(workers),
            encoder: encoder.clone(),
        }
    }
}

pub(super) struct Worker {
    index: usize,
    /// In all processes.
    workers: usize,
    /// By node.
    operators: Vec<Option<Box<dyn Operator>>>,
    pacing: Arc<Pacing>,
    topology: Arc<Topology>,
    fan_out_bytes: usize,
    encoder: Arc<dyn Encoder>,
}

impl Worker {
    pub fn new(index: usize, workers: usize, shared: &Blueprints) -> Result<Self> {
        let topology = shared.topology.clone();
        let pacing = Arc::new(Pacing::new(shared.closing_bytes));
        let nodes = topology.plan.nodes.iter().zip(&shared.backings);
        let operators = nodes.map(|(node, backing)| {
            let Node::Operator { blueprint, .. } = node else {
                return Ok(None);
            };
            let placement = Placement {
                worker: index,
                workers,
                backing: backing.clone(),
                restored: shared.restored,
                pacing: pacing.clone(),
            };
            Ok(Some(blueprint.instantiate(placement)?))
        });
        let operators = operators.collect::<Result<_>>()?;
        Ok(Self {
            index,
            workers,
            operators,
            pacing,
            topology,
            fan_out_bytes: shared.fan_out_bytes,
            encoder: shared.encoder.clone(),
        })
    }

    /// Takes `team` through a step on this thread, all of it through one round before the next.
    pub fn run<M: Mail>(team: Vec<(&mut Self, &mut M)>, step: &Step) -> Result<Report> {
        let topology = team[0].0.topology.clone();
        let mut passes = Vec::with_capacity(team.len());
        for (worker, mail) in team {
            rillway_failpoint::reach("worker.step")?;
            let mut pass = Pass::new(worker, mail, &topology, step);
            pass.read()?;
            pass.advance_round()?;
            passes.push(pass);
        }
        for round in 1..=topology.exchanges() {
            for pass in &mut passes {
                pass.receive(round)?;
                pass.advance_round()?;
            }
        }
        let mut total = Report::default();
        for pass in passes {
            total = total.merge(pass.worker.finish(step, pass.report)?);
        }
        Ok(total)
    }

    fn finish(&mut self, step: &Step, mut report: Report) -> Result<Report> {
        let started = Instant::now();
        for (operator, work) in self.operators.iter_mut().zip(&mut report.nodes) {
            let Some(operator) = operator else { continue };
            work.closes_at = operator.closes_at();
            if let Some(save) = step.cue.save {
                operator.save(save.epoch)?;
                if save.evict {
                    operator.evict();
                }
            }
            report.memory += operator.memory();
            report.wake_at = report.wake_at.into_iter().chain(operator.wake_at()).min();
        }
        report.saving = started.elapsed();
        Ok(report)
    }
}

struct Pass<'a> {
    worker: &'a mut Worker,
    mail: &'a mut dyn Mail,
    topology: &'a Topology,
    step: &'a Step,
    tick: Tick,
    order: Order,
    report: Report,
    fan_out: FanOut,
    /// By clock, in the chunk being read. Clocks that share a scan see the same rows.
    future_rows: Vec<u64>,
}

impl<'a> Pass<'a> {
    fn new(
        worker: &'a mut Worker,
        mail: &'a mut dyn Mail,
        topology: &'a Topology,
        step: &'a Step,
    ) -> Self {
        Self {
            order: Order {
                worker: worker.index,
                ..Order::default()
            },
            report: Report {
                nodes: vec![NodeWork::default(); worker.operators.len()],
                ..Report::default()
            },
            fan_out: FanOut::new(worker.fan_out_bytes),
            worker,
            mail,
            topology,
            step,
            tick: step.opening(),
            future_rows: vec![0; topology.clocks.len()],
        }
    }

    fn receive(&mut self, round: usize) -> Result<()> {
        let mut deliveries = self.mail.receive(self.step, round)?;
        self.tick = self.step.tick_of(round);
        self.order.round = round;
        deliveries.sort_by_key(|one| (one.node, Reverse(one.input), one.order));
        for delivery in deliveries {
            self.push(delivery.node, delivery.input, delivery.cargo.into_rows()?)?;
        }
        Ok(())
    }

    fn read(&mut self) -> Result<()> {
        if self.step.cue.first && self.order.worker == 0 {
            for (id, node) in self.topology.plan.nodes.iter().enumerate() {
                if let Node::Values(batch) = node {
                    self.forward(id, Rows::inserts(batch.clone()))?;
                }
            }
        }
        while let Some((index, ScanChunk { scan, chunk })) = self.step.claim() {
            self.order.chunk = *index;
            self.read_chunk(*scan, &**chunk)?;
            self.mail.hurry();
        }
        self.order.chunk = self.step.cue.chunks;
        Ok(())
    }

    fn read_chunk(&mut self, scan: usize, chunk: &dyn Chunk) -> Result<()> {
        if let Some(watermark) = chunk.watermark() {
            let mut clocks = self.topology.clocks.iter();
            if let Some(clock) = clocks.position(|spec| spec.inherited && spec.scan == scan) {
                let span = Span {
                    least: watermark,
                    greatest: watermark,
                    disordered: false,
                };
                self.record_span(clock, span);
            }
        }
        let (node, mut read, mut started) = (self.topology.scans[scan], 0, Instant::now());
        for decoded in chunk.parts() {
            let decoded = decoded?;
            let work = &mut self.report.nodes[node];
            work.busy += started.elapsed();
            work.rejected += decoded.malformed.len() as u64;
            let length = decoded.batch.num_rows();
            self.report.rows_in += (length + decoded.malformed.len()) as u64 + decoded.skipped;
            for (original, reason) in decoded.malformed {
                let grounds = match chunk.malformed_stops() {
                    true => Grounds::Failed,
                    false => Grounds::Unusable,
                };
                self.reject(grounds, &reason, (Some(scan), original));
            }
            if length > 0 {
                let rows = Rows {
                    batch: decoded.batch,
                    diffs: decoded.diffs.map(Into::into),
                    origins: Some(origins::of_chunk(self.order.chunk, read..read + length)),
                };
                self.forward(node, rows)?;
                let counts = self.future_rows.iter_mut().map(std::mem::take);
                self.report.rows_future += counts.max().unwrap_or(0);
            }
            (read, started) = (read + length, Instant::now());
        }
        Ok(())
    }

    fn advance_round(&mut self) -> Result<()> {
        for node in 0..self.topology.rounds.len() {
            if self.topology.rounds[node] == self.order.round {
                self.call(node, |operator, tick, output| {
                    operator.advance(tick, output)
                })?;
            }
        }
        if self.worker.pacing.fell_behind() {
            self.mail.fall_behind(self.step, self.order.round);
        }
        Ok(())
    }

    fn push(&mut self, node: NodeId, input: usize, rows: Rows) -> Result<()> {
        if let Node::Watermark { column, .. } = self.topology.plan.nodes[node] {
            self.observe(node, &rows, column)?;
            return self.forward(node, rows);
        }
        self.call(node, |operator, tick, output| {
            operator.push(input, rows, tick, output)
        })
    }

    fn call(
        &mut self,
        node: NodeId,
        call: impl FnOnce(&mut dyn Operator, &Tick, &mut Output) -> rillway_operators::Result<()>,
    ) -> Result<()> {
        let Some(mut operator) = self.worker.operators[node].take() else {
            return Ok(());
        };
        let (tick, started) = (self.tick, Instant::now());
        let (mut spent_downstream, mut failure) = (Duration::ZERO, None);
        let mut downstream = |rows, are_multiplied| {
            let started = Instant::now();
            self.fan_out.depth += usize::from(are_multiplied);
            let forwarded = self.forward(node, rows);
            self.fan_out.depth -= usize::from(are_multiplied);
            spent_downstream += started.elapsed();
            forwarded.map_err(|cause| OperatorError::Limit(failure.insert(cause).to_string()))
        };
        let mut output = Output {
            downstream: Some(&mut downstream),
            ..Output::default()
        };
        let outcome = call(operator.as_mut(), &tick, &mut output);
        let output = Output {
            rows: output.rows,
            set_aside: output.set_aside,
            downstream: None,
        };
        failure.map_or(Ok(outcome), Err)??;
        self.worker.operators[node] = Some(operator);
        self.report.nodes[node].add_call(started.elapsed() - spent_downstream, &output);
        for SetAside {
            cause,
            reason,
            rows,
        } in output.set_aside
        {
            self.set_aside(cause.into(), &reason, &rows)?;
        }
        output
            .rows
            .into_iter()
            .try_for_each(|rows| self.forward(node, rows))
    }

    /// Takes rows that `from` gave to the nodes that read them.
    fn forward(&mut self, from: NodeId, rows: Rows) -> Result<()> {
        // An empty complete result still replaces the one before.
        if rows.is_empty() && self.topology.plan.mode != EmitMode::Complete {
            return Ok(());
        }
        self.report.nodes[from].rows += rows.len() as u64;
        let Some((last, others)) = self.topology.edges[from].split_last() else {
            return self.encode(rows);
        };
        for edge in others {
            self.send(edge, rows.clone())?;
        }
        self.send(last, rows)
    }

    fn send(&mut self, edge: &Edge, rows: Rows) -> Result<()> {
        let Edge { node, input, .. } = *edge;
        let Routing::Keys(keys) = &edge.routing else {
            return self.push(node, input, rows);
        };
        self.fan_out.hold(|| crate::batch_bytes(&rows.batch))?;
        for (worker, rows) in split(rows, keys, self.worker.workers)? {
            let delivery = Delivery {
                node,
                input,
                order: self.next_order(),
                cargo: self.mail.cargo_for(worker, rows)?,
            };
            self.mail.send(self.topology.rounds[node], worker, delivery);
        }
        Ok(())
    }

    fn encode(&mut self, rows: Rows) -> Result<()> {
        let diffs = rows.diffs.as_ref().map(|diffs| &diffs.values()[..]);
        let Encoded { payload, refused } = self.worker.encoder.encode(&rows.batch, diffs)?;
        self.fan_out.hold(|| payload.bytes)?;
        self.report.rows_out += (rows.len() - refused.len()) as u64;
        for (row, reason) in refused {
            self.set_aside(Grounds::Refused, &reason, &rows.slice(row as usize, 1))?;
        }
        let order = self.next_order();
        self.report.payloads.push((order, payload));
        Ok(())
    }

    fn observe(&mut self, node: NodeId, rows: &Rows, column: usize) -> Result<()> {
        let Some(clock) = self.topology.clock_of[node] else {
            return Ok(());
        };
        let spec = &self.topology.clocks[clock];
        let times = rows
            .batch
            .column(column)
            .as_primitive_opt()
            .ok_or_else(|| {
                Failure::Fatal("internal error: a watermark's column is not a timestamp".into())
            })?;
        let horizon = self.tick.now.saturating_add(crate::micros(spec.max_future));
        let (span, future) = Span::of(times, spec.delay, horizon);
        self.future_rows[clock] += future;
        if let Some(span) = span {
            self.record_span(clock, span);
        }
        Ok(())
    }

    fn record_span(&self, clock: usize, span: Span) {
        let chunk = self.order.chunk;
        if let Some(current) = self.step.chunk(chunk) {
            let partition = current.chunk.partition();
            self.step.observe([Observation {
                clock,
                chunk,
                partition,
                span,
            }]);
        }
    }

    fn set_aside(&mut self, grounds: Grounds, reason: &str, rows: &Rows) -> Result<()> {
        let Some(records) = origins::trace(rows, self.step)? else {
            let (order, origins) = (self.next_order(), rows.origins.iter());
            self.report.untraced.push(Untraced {
                order,
                grounds,
                reason: reason.to_owned(),
                origins: origins.flat_map(|all| all.values().to_vec()).collect(),
            });
            return Ok(());
        };
        (records.into_iter()).for_each(|record| self.reject(grounds, reason, record));
        Ok(())
    }

    fn reject(&mut self, grounds: Grounds, reason: &str, record: (Option<usize>, Original)) {
        let rejection = Rejection::new(self.next_order(), grounds, reason, record);
        self.report.rejections.push(rejection);
    }

    fn next_order(&mut self) -> Order {
        self.order.sequence += 1;
        self.order
    }
}

/// Each worker's share of `rows`, by the key group of the `keys` columns.
fn split(rows: Rows, keys: &[usize], workers: usize) -> Result<Vec<(usize, Rows)>> {
    if workers == 1 {
        return Ok(vec![(0, rows)]);
    }
    let keys: Vec<_> = keys
        .iter()
        .map(|&key| rows.batch.column(key).clone())
        .collect();
    let mut shares = vec![Vec::new(); workers];
    for (row, group) in (0..).zip(key_groups(&keys, rows.len())) {
        shares[owner(group, workers)].push(row);
    }
    let shares = shares
        .into_iter()
        .enumerate()
        .filter(|(_, share)| !share.is_empty());
    shares
        .map(|(worker, share)| {
            let whole = share.len() == rows.len();
            Ok((
                worker,
                if whole {
                    rows.clone()
                } else {
                    rows.take(&UInt32Array::from(share))?
                },
            ))
        })
        .collect()
}
