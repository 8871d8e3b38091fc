//! The second stage: joining each row's span to the sessions that it touches.
//!
//! A batch first moves only the sessions' bounds. The accumulators follow, a column at a time,
//! so that in between they still give the results that must be retracted.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::Int64Type;
use hashbrown::HashMap;
use rillway_keyed::{Cache, Slot, SlotState};

use super::Plan;
use super::state::{Session, SessionId, SessionState};
use crate::accumulate::Results;
use crate::{BATCH_ROWS, Emit, Operator, Output, Placement, Result, Rows, Tick};

pub(super) struct Sessions {
    plan: Arc<Plan>,
    cache: Cache<SessionState>,
    /// May also name sessions that have been emitted or freed since.
    touched: Vec<SessionId>,
    /// The emitted rows of sessions that have changed since.
    retractions: Vec<Rows>,
}

/// What placing a batch's rows leaves for the accumulators.
#[derive(Default)]
struct Moves {
    /// Emitted sessions, as they were.
    replaced: Vec<(SessionId, Session)>,
    /// In order, each session that was absorbed and the one that took it.
    absorbed: Vec<(SessionId, SessionId)>,
}

impl Sessions {
    pub fn new(plan: Arc<Plan>, placement: &Placement) -> Result<Self> {
        let cache = placement.cache(0, SessionState::new(plan.spec.accumulators()?));
        Ok(Self {
            plan,
            cache,
            touched: Vec::new(),
            retractions: Vec::new(),
        })
    }

    /// Gives the session that takes the span `[time, end)`.
    #[inline]
    fn place(&mut self, key: Slot, time: i64, end: i64, moves: &mut Moves) -> SessionId {
        let (emit, longest) = (self.plan.spec.emit, self.plan.spec.max_length);
        let limit = |session: &Session| {
            longest.map_or(i64::MAX, |length| session.start.saturating_add(length))
        };
        let mut touch = |state: &mut SessionState, id: SessionId, is_new: bool| {
            let session = &mut state.sessions[id as usize];
            if emit != Emit::Append && !std::mem::replace(&mut session.touched, true) {
                self.touched.push(id);
                if emit == Emit::Changes && !is_new {
                    moves.replaced.push((id, *session));
                }
            }
        };

        let state = self.cache.state_mut();
        let list = &state.lists[key as usize];
        let mut next = list.partition_point(|&id| state.session(id).start <= time);
        let earlier = next.checked_sub(1).map(|position| list[position]);
        let joined =
            earlier.filter(|&id| time <= state.session(id).end && time < limit(state.session(id)));
        let id = joined.unwrap_or_else(|| {
            next += 1;
            state.insert(
                next - 1,
                Session {
                    start: time,
                    last: time,
                    end,
                    key,
                    touched: false,
                },
            )
        });
        touch(state, id, joined.is_none());

        let mut session = *state.session(id);
        let mut latest_end = limit(&session);
        (session.last, session.end) = (session.last.max(time), session.end.max(end));
        while let Some(&later_id) = state.lists[key as usize].get(next) {
            let later = *state.session(later_id);
            if later.start > session.end || later.last >= latest_end {
                latest_end = latest_end.min(later.start);
                break;
            }
            touch(state, later_id, false);
            state.lists[key as usize].remove(next);
            moves.absorbed.push((later_id, id));
            (session.last, session.end) = (later.last, session.end.max(later.end));
        }
        session.end = session.end.min(latest_end);
        state.sessions[id as usize] = session;
        id
    }

    /// Merges the accumulators of absorbed sessions, and points `ids` at what took them.
    fn absorb(&mut self, absorbed: &[(SessionId, SessionId)], ids: &mut [SessionId]) -> Result<()> {
        let state = self.cache.state_mut();
        let mut stored = Vec::new();
        for &(from, into) in absorbed {
            stored.clear();
            state.accumulators.store(from, &mut stored);
            state.accumulators.merge(into, &stored)?;
            state.release(from);
        }
        let mut survivors = HashMap::new();
        for &(from, into) in absorbed.iter().rev() {
            survivors.insert(from, *survivors.get(&into).unwrap_or(&into));
        }
        ids.iter_mut()
            .for_each(|id| *id = *survivors.get(id).unwrap_or(id));
        Ok(())
    }

    fn rows_of(&mut self, sessions: &[(SessionId, Session)]) -> Result<(RecordBatch, Results)> {
        let ids: Vec<_> = sessions.iter().map(|(id, _)| *id).collect();
        let results = self.cache.state_mut().accumulators.results(&ids)?;
        let keys = sessions
            .iter()
            .map(|(_, session)| self.cache.key(session.key));
        let windows = sessions
            .iter()
            .map(|(_, session)| (session.start, session.end));
        Ok((
            self.plan
                .shape
                .batch(keys, windows, results.columns.clone())?,
            results,
        ))
    }

    fn retract(&mut self, sessions: &[(SessionId, Session)]) -> Result<Rows> {
        let (batch, results) = self.rows_of(sessions)?;
        let emitted = BooleanArray::from(results.succeeded(sessions.len()));
        Ok(Rows::retractions(batch).filter(&emitted)?)
    }

    /// Emits those of `ids` that are owed: all under `Append`, and otherwise the touched ones.
    fn report(&mut self, ids: &[SessionId], output: &mut Output) -> Result<()> {
        let all = self.plan.spec.emit == Emit::Append;
        for chunk in ids.chunks(BATCH_ROWS) {
            let sessions = &mut self.cache.state_mut().sessions;
            let owed = chunk.iter().filter_map(|&id| {
                let session = &mut sessions[id as usize];
                (std::mem::take(&mut session.touched) || all).then_some((id, *session))
            });
            let owed: Vec<_> = owed.collect();
            let (batch, results) = self.rows_of(&owed)?;
            results.emit(batch, results.succeeded(owed.len()), output)?;
            output.hand_on()?;
        }
        Ok(())
    }

    fn flush(&mut self, output: &mut Output) -> Result<()> {
        self.retractions
            .drain(..)
            .for_each(|rows| output.emit(rows));
        let touched = std::mem::take(&mut self.touched);
        self.report(&touched, output)
    }

    fn close(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        let lifetime = self.plan.lifetime;
        let reached = lifetime.reached(tick);
        let keys = self.cache.take_due(reached)?;
        if self.plan.spec.emit == Emit::Changes && !keys.is_empty() {
            // Retractions are not kept by session, so all go out before any session's last row.
            self.flush(output)?;
        }
        let mut closed = Vec::new();
        let state = self.cache.state_mut();
        for &key in &keys {
            let is_over = |&id: &SessionId| {
                lifetime.ttl.is_some() || lifetime.due(state.session(id).end, tick) <= reached
            };
            let count = state.lists[key as usize].partition_point(is_over);
            closed.extend(state.lists[key as usize].drain(..count));
        }
        self.report(&closed, output)?;
        if lifetime.retracts(self.plan.spec.emit) {
            for chunk in closed.chunks(BATCH_ROWS) {
                let expired: Vec<_> = chunk
                    .iter()
                    .map(|&id| (id, *self.cache.state().session(id)))
                    .collect();
                output.emit(self.retract(&expired)?);
            }
        }
        closed
            .into_iter()
            .for_each(|id| self.cache.state_mut().release(id));
        keys.into_iter().for_each(|key| self.schedule(key, tick));
        Ok(())
    }

    #[inline]
    fn schedule(&mut self, key: Slot, tick: &Tick) {
        match self.cache.state().first_end(key) {
            Some(end) => self.cache.set_due(key, self.plan.lifetime.due(end, tick)),
            None => self.cache.remove(key),
        }
    }
}

impl Operator for Sessions {
    fn push(&mut self, _: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        if self.plan.lifetime.ttl.is_some() {
            // An expired key must not be revived by a row that comes before it is freed.
            self.close(tick, output)?;
            while self.cache.is_behind() {
                self.close(tick, output)?;
            }
        }
        let (columns, at) = (rows.batch.columns(), self.plan.shape.keys.len());
        let keys = self.plan.shape.key_codec.encode(&columns[..at], rows.len());
        let keys = self.cache.open(keys.iter())?;
        let [starts, ends] =
            [at, at + 1].map(|at| columns[at].as_primitive::<Int64Type>().values());
        let mut moves = Moves::default();
        let mut ids = Vec::with_capacity(rows.len());
        for (row, &key) in keys.iter().enumerate() {
            ids.push(self.place(key, starts[row], ends[row], &mut moves));
            self.schedule(key, tick);
        }
        if !moves.replaced.is_empty() {
            let rows = self.retract(&moves.replaced)?;
            self.retractions.push(rows);
        }
        if !moves.absorbed.is_empty() {
            self.absorb(&moves.absorbed, &mut ids)?;
        }
        self.cache
            .state_mut()
            .accumulators
            .update(&columns[self.plan.inputs.clone()], &ids, None);
        Ok(())
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        self.close(tick, output)?;
        if tick.emit {
            self.flush(output)
        } else {
            Ok(())
        }
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        Ok(self.cache.save(epoch)?)
    }

    fn evict(&mut self) {
        self.cache.evict();
    }

    fn memory(&self) -> usize {
        let retractions = self.retractions.iter();
        let waiting = retractions.map(|rows| rows.batch.get_array_memory_size());
        self.cache.memory() + waiting.sum::<usize>()
    }

    fn closes_at(&self) -> Option<i64> {
        let closes = self.plan.lifetime.follows_watermark();
        self.cache.first_due().filter(|_| closes)
    }

    fn wake_at(&self) -> Option<i64> {
        self.cache
            .next_due()
            .filter(|_| self.plan.lifetime.wakes(self.plan.spec.emit))
    }
}
