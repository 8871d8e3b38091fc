//! One attempt at a query: cuts its sources into steps, and its steps into epochs.

mod commits;
mod inputs;
mod outputs;
mod schedule;
mod triage;

use std::sync::Arc;
use std::time::{Duration, Instant};

use commits::{Commits, Pace};
use inputs::Inputs;
use outputs::Outputs;
use parking_lot::Mutex;
use rillway_plan::Node;
use schedule::Schedule;
pub(crate) use triage::Triage;

use crate::checkpoint::Checkpoint;
use crate::clock::{Clocks, IDLE_TICK};
use crate::cluster::{Crew, Mover, Team, hand_over};
use crate::commit::{Committer, Epoch};
use crate::dataflow::{Blueprints, Cue, Dataflow, Save, Slice, Step, Topology, trace_rest};
use crate::memory::{Memory, Share};
use crate::relation::Relation;
use crate::supervisor::{Command, Control};
use crate::{Failure, Job, Result, Runtime, now_micros};

/// In a backlog, updates to open results are folded for this long.
const FOLD_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) enum Ending {
    Finished,
    Stopped,
    /// It goes on at once, on other processes.
    Moved,
}

/// What one turn of the loop does.
#[derive(Clone, Copy, Default)]
struct Turn {
    step: bool,
    emit: bool,
    commit: bool,
    evict: bool,
    finish: bool,
}

pub(crate) struct Driver<'a> {
    job: &'a Job,
    control: &'a mut Control,
    dataflow: Dataflow,
    crew: Crew,
    mover: Option<Mover>,
    inputs: Inputs,
    outputs: Outputs,
    commits: Commits,
    triage: Triage,
    schedule: Schedule,
    clocks: Arc<Mutex<Clocks>>,
    cache: Share,
    /// The last step emptied the caches.
    evicted: bool,
    /// The last epoch, with the counters and clocks of the steps since.
    progress: Checkpoint,
    never_stepped: bool,
    /// Operators have more to close, so steps take no input and the clocks stand.
    closing: bool,
    /// Steps have run since the last commit.
    uncommitted: bool,
    /// Steps have run since operators last gave their updates.
    unemitted: bool,
    emitted: Instant,
    /// When an operator next needs a step without rows.
    wake_at: Option<i64>,
}

impl<'a> Driver<'a> {
    pub fn start(
        runtime: &Runtime,
        job: &'a Job,
        mut checkpoint: Checkpoint,
        control: &'a mut Control,
    ) -> Result<Self> {
        checkpoint.check_fits(job)?;
        let cluster = runtime.cluster.as_deref();
        Team::await_return(cluster, &checkpoint)?;
        let (outputs, target) = Outputs::open(runtime, job, &checkpoint, &control.wake)?;
        let status = control.status.clone();
        let mut committer =
            Committer::recover(runtime, &job.name, target, status, &mut checkpoint)?;
        let team = Team::choose(cluster, job);
        hand_over(runtime, &committer.tables, &mut checkpoint, &team)?;
        let (placement, mover) = (team.placement(), Mover::new(runtime, &team, &control.wake));
        let crew = Crew::start(
            runtime,
            job,
            &checkpoint,
            team,
            &outputs.encoder,
            &control.wake,
        )?;
        committer.partners = crew.partners(runtime);
        let topology = Arc::new(Topology::new(job));
        let step_memory = match control.small_steps {
            true => &Memory::least(),
            false => &runtime.memory,
        };
        let inputs = Inputs::open(
            step_memory,
            job,
            &crew,
            &topology,
            &checkpoint.positions,
            &control.wake,
        )?;
        if let Some(relation) = outputs.relation() {
            relation.watch(&control.wake);
        }

        let (epoch, site) = (checkpoint.epoch, crew.connect(topology.exchanges() > 0)?);
        let blueprints = Blueprints::new(
            runtime,
            job,
            topology.clone(),
            committer.tables.iter(),
            (epoch, checkpoint.watermark, checkpoint.now),
            site.layout.0[0],
            &outputs.encoder,
        );
        (control.status).send_modify(|status| status.placement = placement);
        let clocks = Clocks::restore(&topology.clocks, &checkpoint.clocks, checkpoint.closing_to);
        let pace = match job.commit_interval {
            Some(interval) => Pace::fixed(interval),
            None => Pace::by_cost(outputs.is_eager(), site.layout.0[0]),
        };
        Ok(Self {
            dataflow: Dataflow::start(blueprints, site)?,
            crew,
            mover,
            commits: Commits::start(committer, pace, control.wake.clone())?,
            cache: runtime.memory.cache_share(job.cache, &control.wake),
            evicted: true,
            job,
            control,
            inputs,
            outputs,
            triage: Triage::default(),
            schedule: Schedule::new(job.trigger),
            clocks: Arc::new(Mutex::new(clocks)),
            // What came due while the query was stopped may be all of its state.
            closing: epoch > 0 && !checkpoint.tables.is_empty(),
            progress: checkpoint,
            never_stepped: true,
            uncommitted: false,
            unemitted: false,
            emitted: Instant::now(),
            wake_at: None,
        })
    }

    pub fn run(&mut self) -> Result<Ending> {
        let ending = self.turn_until_done();
        self.triage.tell(self.job);
        ending
    }

    pub fn has_stepped(&self) -> bool {
        !self.never_stepped
    }

    fn turn_until_done(&mut self) -> Result<Ending> {
        loop {
            while let Some(command) = self.control.next_command() {
                match command {
                    Command::Flush(flush) => self.schedule.flush(flush),
                    Command::Stop { commit } => return self.stop(commit),
                }
            }
            self.crew.alarm.check()?;
            self.check_commits()?;
            if let Some(mover) = &mut self.mover
                && mover.is_due(self.job, self.progress.id)?
            {
                return self.stop(true).map(|_| Ending::Moved);
            }
            let slice = match self.read() {
                Err(Failure::Outage(cause)) => {
                    self.crew.alarm.check()?;
                    let leftovers = self.inputs.leftovers();
                    self.settle(leftovers)?;
                    self.control.back_off(cause);
                    continue;
                }
                slice => slice?,
            };
            let at_mark = !self.closing && self.schedule.is_marked() && self.inputs.reached_mark();
            let turn = self.plan_turn(&slice, at_mark);
            self.publish(&slice);
            if turn.step {
                self.step(slice, turn)?;
            }
            self.triage.tell_if_due(self.job);
            if at_mark && !self.closing {
                self.commits.answer(self.schedule.reached_mark());
                if self.schedule.finishes() {
                    return self.end(Ending::Finished);
                }
            } else if !turn.step {
                self.control.wait(self.next_deadline());
            }
        }
    }

    fn stop(&mut self, commit: bool) -> Result<Ending> {
        if commit {
            let leftovers = self.inputs.leftovers();
            self.settle(leftovers)?;
        }
        self.end(Ending::Stopped)
    }

    fn end(&mut self, ending: Ending) -> Result<Ending> {
        self.commits.finish();
        self.check_commits().map(|()| ending)
    }

    fn check_commits(&mut self) -> Result<()> {
        if self.commits.check()? && self.job.is_durable() {
            let positions = self.control.status.borrow().positions.clone();
            self.inputs.committed(&positions);
        }
        Ok(())
    }

    /// Processes `slice`, and commits everything so far.
    fn settle(&mut self, slice: Slice) -> Result<()> {
        if slice.chunks.is_empty() && !self.uncommitted && !self.unemitted {
            return Ok(());
        }
        let commit = self.job.is_durable() && self.may_commit();
        self.step(
            slice,
            Turn {
                step: true,
                emit: true,
                commit,
                ..Turn::default()
            },
        )
    }

    /// A commit divides an atomic write only when nothing else would free memory.
    fn may_commit(&self) -> bool {
        let is_urgent = || self.outputs.needs_commit() || self.triage.is_overfull();
        self.inputs.is_resumable() && (!self.inputs.is_mid_batch() || is_urgent())
    }

    fn is_held_back(&self) -> bool {
        self.outputs.relation().is_some_and(Relation::is_full) && !self.schedule.is_flushing()
    }

    /// Constant rows get a step of their own, so that a join has them before any stream.
    fn awaits_constants(&self) -> bool {
        let mut nodes = self.job.plan.nodes.iter();
        self.never_stepped
            && self.progress.epoch == 0
            && nodes.any(|node| matches!(node, Node::Values(_)))
    }

    fn read(&mut self) -> Result<Slice> {
        if self.schedule.wants_mark() {
            self.inputs.mark(self.schedule.is_timed())?;
            self.schedule.marked();
        }
        let waits = self.closing || self.is_held_back() || self.awaits_constants();
        if waits || !self.schedule.may_read() {
            return Ok(self.inputs.leftovers());
        }
        let slice = self
            .inputs
            .read(!self.schedule.is_continuous(), &self.clocks.lock())?;
        self.control.recovered();
        Ok(slice)
    }

    fn plan_turn(&self, slice: &Slice, at_mark: bool) -> Turn {
        let has_work = !slice.chunks.is_empty()
            || self.closing && !self.is_held_back()
            || self.schedule.may_read()
                && (self.never_stepped
                    || self.clocks.lock().would_move(&slice.partitions)
                    || self.wake_at.is_some_and(|time| time <= now_micros()));
        let paced = !self.schedule.batches();
        let overfull = self.outputs.is_overfull() || self.triage.is_overfull();
        let due = (self.commits.due(self.inputs.backlog)).is_some_and(|due| due <= Instant::now())
            || self.commits.is_outgrown(self.cache.used());

        let evict = (has_work || !self.evicted) && (self.cache.is_over() || self.crew.is_crowded());
        let wants_commit = self.job.is_durable() && (at_mark || overfull || paced && due);
        let finish = at_mark && self.schedule.finishes();
        let commit = self.may_commit()
            && (evict || wants_commit && (has_work || finish || self.uncommitted));
        let fresh = !self.inputs.is_mid_batch()
            && (!self.inputs.backlog || self.emitted.elapsed() >= FOLD_INTERVAL);
        let emit =
            commit || evict || at_mark || self.outputs.is_eager() && (overfull || paced && fresh);
        Turn {
            step: has_work || commit || evict || emit && self.unemitted,
            emit,
            commit,
            evict,
            finish,
        }
    }

    fn step(&mut self, slice: Slice, turn: Turn) -> Result<()> {
        let progress = &mut self.progress;
        let epoch = progress.epoch + 1;
        let first = self.never_stepped && epoch == 1;
        self.never_stepped = false;
        progress.now = progress.now.max(now_micros());
        let cue = Cue {
            first,
            watermark: progress.watermark,
            now: progress.now,
            emit: turn.emit,
            save: (turn.commit || turn.evict).then_some(Save {
                epoch,
                evict: turn.evict,
            }),
            closing_to: self.closing.then_some(progress.closing_to),
            chunks: slice.chunks.len(),
        };
        let Slice { chunks, partitions } = slice;
        let own = self.crew.begin(cue, &chunks, turn.commit)?;
        let step = Arc::new(Step::new(cue, own, Some((self.clocks.clone(), partitions))));
        let mut report = self.crew.finish(&step, self.dataflow.run(&step)?)?;
        trace_rest(&mut report, &chunks)?;
        report.payloads.sort_by_key(|(order, _)| *order);
        report.rejections.sort_by_key(|rejection| rejection.order);
        progress.closing_to = step.closing().watermark;
        self.closing = step.is_behind();
        if !self.closing {
            progress.watermark = progress.closing_to;
        }
        drop((step, chunks));
        self.inputs.stepped();

        self.triage
            .judge(self.job, report.rejections, &mut progress.counters)?;
        self.triage.note_future_rows(self.job, report.rows_future);
        progress.counters.rows_in += report.rows_in;
        progress.counters.rows_out += report.rows_out;
        progress.counters.rows_future += report.rows_future;
        self.cache.record(report.memory);
        self.evicted = turn.evict;
        self.wake_at = report.wake_at;
        self.uncommitted = self.job.is_durable() && !turn.commit;
        self.unemitted = !turn.emit;
        if turn.emit {
            self.emitted = Instant::now();
        }
        // Those who watch the status wait for a change of phase, so a step wakes none of them.
        self.control.status.send_if_modified(|status| {
            (status.activity).stepped(
                &self.job.plan,
                &report.nodes,
                turn.emit,
                self.progress.counters,
            );
            status.progressed = Instant::now();
            false
        });

        self.outputs
            .gather(report.payloads.into_iter().map(|(_, payload)| payload))?;
        if turn.emit || !self.schedule.batches() {
            // While a commit is soon to come, the next step need not wait for the sink.
            let confirms = turn.commit || !self.may_commit();
            let rejected = (self.outputs).deliver(epoch, confirms, &self.control.status)?;
            self.triage
                .judge_rejected(self.job, rejected, &mut self.progress.counters)?;
        }
        if turn.commit {
            self.progress.finished = turn.finish && !self.closing;
            self.commit(report.saving)?;
        } else if self.outputs.is_overfull() && !self.may_commit() {
            self.outputs.move_to_disk()?;
        }
        Ok(())
    }

    fn commit(&mut self, saving: Duration) -> Result<()> {
        self.progress.epoch += 1;
        self.progress.counters.commits += 1;
        let checkpoint = Checkpoint {
            positions: self.inputs.positions(),
            clocks: self.clocks.lock().save(),
            ..self.progress.clone()
        };
        let epoch = Epoch {
            checkpoint,
            payloads: self.outputs.take(),
            set_aside: self.triage.take(),
        };
        self.commits.submit(epoch, saving, self.cache.used())
    }

    fn publish(&self, slice: &Slice) {
        let holder = self.clocks.lock().holder(&slice.partitions);
        let (lag, held_back) = (self.inputs.lag(), self.is_held_back());
        self.control.status.send_if_modified(|status| {
            (status.holder, status.lag, status.held_back) = (holder, lag, held_back);
            false
        });
    }

    /// When there is next something to do, if no source speaks first.
    fn next_deadline(&self) -> Option<Instant> {
        let now = Instant::now();
        let reading = self.schedule.may_read();
        let commits = self.uncommitted && !self.schedule.batches() && self.may_commit();
        let follows_clock = self
            .job
            .inputs
            .iter()
            .any(|i| i.policy.advance_when_idle.is_some());
        let until =
            |time: i64| Duration::from_micros(time.saturating_sub(now_micros()).max(0) as u64);
        [
            self.commits.due(false).filter(|_| commits),
            self.wake_at
                .filter(|_| reading)
                .and_then(|time| now.checked_add(until(time))),
            (reading && follows_clock).then(|| now + IDLE_TICK),
            self.schedule.next_firing(),
            self.triage.notice_due(),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
