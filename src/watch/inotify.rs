//! Linux's events: a watch a folder, read on the tree's own thread.
//!
//! A thread in between would add a wake-up to each change, and a round trip to each catch-up.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    mem::MaybeUninit,
    os::fd::OwnedFd,
    path::Path,
    sync::Arc,
    task::{self, Poll},
    time::{Duration, Instant},
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};
use tokio::io::{Interest, unix::AsyncFd};

use super::{coverage::absolute, hints::Hints, index::Hint};
use crate::{limits::KIB, roots::RelPath, supervise::Alarm};

/// Not opens or reads, which could overflow the queue though nothing changed.
const WANTED: WatchFlags = WatchFlags::ALL_EVENTS
    .difference(WatchFlags::ACCESS.union(WatchFlags::OPEN).union(WatchFlags::CLOSE_NOWRITE))
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW);
const GONE: ReadFlags = ReadFlags::DELETE
    .union(ReadFlags::DELETE_SELF)
    .union(ReadFlags::MOVED_FROM)
    .union(ReadFlags::MOVE_SELF)
    .union(ReadFlags::UNMOUNT);

/// If events come faster than they are read, a rescan takes over after this many.
const MOST_EVENTS_A_READ: usize = 1 << 20;
/// After this many writes to one file within a millisecond, the events are left in the kernel for
/// a moment. It folds equal ones there, and the rest are read at once.
const WRITES_UNTIL_PAUSE: u32 = 5;
const PAUSE: Duration = Duration::from_millis(5);

type WatchDescriptor = i32;

pub struct Kernel {
    queue: Arc<OwnedFd>,
    /// Absent during a pause, or each event would still wake the thread.
    readiness: Option<AsyncFd<Arc<OwnedFd>>>,
    pause_end: Option<Instant>,
    alarm: Alarm,
    place: Arc<Path>,
    hints: Arc<Hints>,
    descriptors: HashMap<RelPath, WatchDescriptor>,
    /// One folder has several paths through a bind mount, and for a moment when it moves.
    folders: BTreeSet<(WatchDescriptor, RelPath)>,
    streak: Streak,
}

/// Events of one name, with no other between them.
struct Streak {
    descriptor: WatchDescriptor,
    name: Vec<u8>,
    /// What has not been passed on yet.
    hint: Option<Hint>,
    writes: u32,
    writes_since: Instant,
}

fn hint_of(event: ReadFlags) -> Hint {
    Hint {
        changed: event.intersects(GONE | ReadFlags::MODIFY),
        closed: event.contains(ReadFlags::CLOSE_WRITE),
        displaced: event.intersects(GONE | ReadFlags::MOVED_TO),
    }
}

impl Kernel {
    pub fn start(place: Arc<Path>, hints: Arc<Hints>) -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?.into();
        // The tree's next turn starts listening.
        hints.wake_tree();
        Ok(Self {
            queue,
            readiness: None,
            pause_end: None,
            alarm: Alarm::default(),
            place,
            hints,
            descriptors: HashMap::new(),
            folders: BTreeSet::new(),
            streak: Streak {
                descriptor: 0,
                name: vec![],
                hint: None,
                writes: 0,
                writes_since: Instant::now(),
            },
        })
    }

    /// Watches the folder that is at this path now, in place of any that was.
    pub fn watch(&mut self, folder: &RelPath) -> io::Result<()> {
        let descriptor = inotify::add_watch(&*self.queue, absolute(&self.place, folder), WANTED)?;
        if let Some(old) =
            self.descriptors.insert(folder.clone(), descriptor).filter(|old| *old != descriptor)
        {
            self.release(old, folder);
        }
        self.folders.insert((descriptor, folder.clone()));
        Ok(())
    }

    pub fn unwatch(&mut self, folder: &RelPath) {
        if let Some(descriptor) = self.descriptors.remove(folder) {
            self.release(descriptor, folder);
        }
    }

    fn release(&mut self, descriptor: WatchDescriptor, folder: &RelPath) {
        self.folders.remove(&(descriptor, folder.clone()));
        if self.paths_of(descriptor).next().is_none() {
            // The kernel has already dropped the watch of a folder that was deleted.
            let _ = inotify::remove_watch(&*self.queue, descriptor);
        }
    }

    fn paths_of(&self, wanted: WatchDescriptor) -> impl Iterator<Item = &RelPath> {
        let from_first = self.folders.range((wanted, RelPath::default())..);
        from_first.map_while(move |(descriptor, folder)| (*descriptor == wanted).then_some(folder))
    }

    /// Turns what is queued into hints, unless that is paused, and has the task woken for more.
    pub fn poll_events(&mut self, task: &mut task::Context<'_>) {
        while self.pause_end.is_none_or(|end| self.alarm.is_due(end, task)) {
            let is_listening = self.listen(task).is_ok();
            self.read();
            if is_listening && self.streak.writes < WRITES_UNTIL_PAUSE {
                self.pause_end = None;
                return;
            }
            (self.readiness, self.pause_end, self.streak.writes) = (None, Some(Instant::now() + PAUSE), 0);
        }
    }

    fn listen(&mut self, task: &mut task::Context<'_>) -> io::Result<()> {
        #[allow(deprecated, reason = "it is unsound only if the descriptor can close, and this one is owned")]
        let register = || AsyncFd::with_interest(self.queue.clone(), Interest::READABLE);
        let readiness = self.readiness.take().map_or_else(register, Ok)?;
        while let Poll::Ready(ready) = readiness.poll_read_ready(task) {
            // The caller reads afterwards, so no event is left without a wake-up.
            ready?.clear_ready();
        }
        self.readiness = Some(readiness);
        Ok(())
    }

    /// Turns all that is queued into hints now.
    pub fn catch_up(&mut self) {
        if self.read() {
            self.hints.wake_tree();
        }
    }

    /// True if there was any event.
    fn read(&mut self) -> bool {
        let (queue, mut buffer, now) =
            (self.queue.clone(), [MaybeUninit::uninit(); 32 * KIB], Instant::now());
        if now - self.streak.writes_since > PAUSE / 5 {
            (self.streak.writes, self.streak.writes_since) = (0, now);
        }
        let mut events = inotify::Reader::new(&*queue, &mut buffer);
        for count in 0..MOST_EVENTS_A_READ {
            match events.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => self.hints.overflow(),
                Ok(event) => self.extend_streak(&event),
                Err(Errno::AGAIN) => {
                    self.pass_on();
                    return count > 0;
                }
                Err(_) => break,
            }
        }
        self.pass_on();
        self.hints.overflow();
        true
    }

    fn extend_streak(&mut self, event: &inotify::Event<'_>) {
        let name = event.file_name().map_or(&[][..], |name| name.to_bytes());
        if (event.wd(), name) != (self.streak.descriptor, &self.streak.name) {
            self.pass_on();
            (self.streak.descriptor, self.streak.writes) = (event.wd(), 0);
            name.clone_into(&mut self.streak.name);
        }
        self.streak.hint.get_or_insert_default().merge(hint_of(event.events()));
        self.streak.writes += u32::from(event.events().contains(ReadFlags::MODIFY));
    }

    fn pass_on(&mut self) {
        let (Some(hint), name) = (self.streak.hint.take(), &self.streak.name) else { return };
        for folder in self.paths_of(self.streak.descriptor) {
            self.hints.note(if name.is_empty() { folder.clone() } else { folder.join(name) }, hint);
        }
    }
}
