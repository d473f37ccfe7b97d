//! The actor that sends one subscriber's batches, when they are due and there is room.

use std::{collections::VecDeque, sync::Arc, task, time::Duration};

use actix::{Actor, ActorContext, Addr, Context, Handler, Message};

use super::{Change, Nudge, Seat, seat::Failure};
use crate::{
    delivery::Sink,
    supervise::{Alarm, Kind, Pumped, Supervisor, Tracked},
};

pub const DEFAULT_MAX_LATENCY: Duration = Duration::from_millis(50);

pub trait ChangeSink: Sink {
    /// Sends one message, of as many changes from the front as fit in it.
    fn deliver(&mut self, changes: &mut VecDeque<Change>);

    /// Its reader's watches hold more than they may. `fail` follows.
    fn overflow(&mut self) {}
}

/// Stops its actor when dropped. The seat, and what is in it, stays.
pub struct Subscribed<S: ChangeSink>(Addr<Subscription<S>>);

impl<S: ChangeSink> Subscribed<S> {
    pub fn start(seat: &Arc<Seat>, sink: S, max_latency: Duration, supervisor: &Supervisor) -> Self {
        let subscription = Subscription {
            seat: seat.clone(),
            sink,
            max_latency,
            alarm: Alarm::default(),
            was_stopped: false,
            _tracked: supervisor.track(|metrics| &metrics.subscriptions),
            supervisor: supervisor.clone(),
        };
        let address = supervisor.start(Kind::Subscription, subscription);
        let attendant = address.clone();
        seat.attend(move || attendant.do_send(Nudge));
        Self(address)
    }
}

impl<S: ChangeSink> Drop for Subscribed<S> {
    fn drop(&mut self) {
        self.0.do_send(Stop);
    }
}

struct Subscription<S: ChangeSink> {
    seat: Arc<Seat>,
    sink: S,
    max_latency: Duration,
    alarm: Alarm,
    was_stopped: bool,
    _tracked: Tracked,
    supervisor: Supervisor,
}

#[derive(Message)]
#[rtype("()")]
struct Stop;

impl<S: ChangeSink> Actor for Subscription<S> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::start_pump(ctx);
    }
}

impl<S: ChangeSink> Pumped for Subscription<S> {
    fn pump(&mut self, ctx: &mut Context<Self>, task: &mut task::Context<'_>) {
        if let Some(failure) = self.seat.failure() {
            if failure == Failure::OverTheLimit {
                self.sink.overflow();
            }
            return ctx.stop();
        }
        while let Some(due) = self.seat.due(self.max_latency)
            && self.alarm.is_due(due, task)
            && self.sink.has_room(task)
        {
            self.supervisor.fault_point(Kind::Subscription);
            self.seat.take(|changes| self.sink.deliver(changes));
        }
    }
}

impl<S: ChangeSink> Drop for Subscription<S> {
    fn drop(&mut self) {
        if !self.was_stopped {
            self.sink.fail();
        }
    }
}

impl<S: ChangeSink> Handler<Nudge> for Subscription<S> {
    type Result = ();

    fn handle(&mut self, _: Nudge, _: &mut Context<Self>) {}
}

impl<S: ChangeSink> Handler<Stop> for Subscription<S> {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.was_stopped = true;
        ctx.stop();
    }
}
