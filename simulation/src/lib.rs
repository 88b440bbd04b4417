//! Runs the production ledger, decisions and reconciler engine against a model of the API server, on a virtual clock.
//!
//! A seed decides everything: the pools, what `clients`, `reservations`, `kubevirt` and `damage` do, and each
//! mishap. `server` is the model, `process` runs a webhook or a reconciler on it, and `check` has the promises. A
//! [`Fault`] can be put into Berth, to show that the checks would notice.

mod check;
mod clients;
mod damage;
mod fault;
mod kubevirt;
mod pools;
mod process;
mod reservations;
mod server;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

pub use crate::fault::{Fault, Rule};
use crate::pools::Damage;
use crate::process::Process;
use crate::server::Server;

const HOLD: Duration = Duration::from_secs(5);
const STEPS: usize = 40;
/// How many holds the ledger may take to agree with the objects, once faults have stopped.
const SETTLE: u32 = 12;

/// What happened, to show that a run had something to check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub stored: u64,
    pub refused: u64,
    pub rolled_back: u64,
    pub released: u64,
    pub crashes: u64,
    /// Objects that were stored with a value that a user had reserved.
    pub reserved: u64,
    pub retained: u64,
    pub renumbered: u64,
    /// Supplied values that were freed before their hold had ended.
    pub passed_on: u64,
}

pub struct Run {
    pub seed: u64,
    pub counts: Counts,
    /// The promise that was broken.
    pub failure: Option<String>,
    history: Vec<server::Line>,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.history.iter().try_for_each(|(at, line)| writeln!(f, "{:>7} ms  {}", at.as_millis(), line()))?;
        write!(f, "seed {}: {}", self.seed, self.failure.as_deref().unwrap_or("passed"))
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

async fn story(server: &Arc<Server>) {
    let webhooks = ["webhook-1", "webhook-2", "webhook-3"].into_iter().take(server.draw(2..4) as usize);
    let webhooks: Vec<_> = webhooks.map(|name| Process::start(server, name, false)).collect();
    let reconcilers = ["reconciler-1", "reconciler-2"].map(|name| Process::start(server, name, true));
    let all: Vec<_> = webhooks.iter().chain(&reconcilers).collect();
    let shape = server.state.lock().shape;
    server.state.lock().webhooks = webhooks.iter().map(Arc::downgrade).collect();
    for _ in 0..STEPS {
        sleep(server.pause(3000)).await;
        if shape.guests && server.draw(0..2) == 0 {
            tokio::spawn(kubevirt::step(server.clone()));
        }
        match server.draw(0..20) {
            0 | 1 if shape.damage == Some(Damage::Delete) => {}
            3 | 4 if let Some(damage) = shape.damage => drop(tokio::spawn(damage::inflict(server.clone(), damage))),
            5 if shape.guests && server.draw(0..3) == 0 => kubevirt::imitate(server),
            0 => server.any(&all).crash(),
            1 => server.any(&all).freeze(server.pause(12_000)),
            2 => server.edit_pools(),
            6..10 if shape.reserves => {
                drop(tokio::spawn(reservations::request(server.clone(), server.any(&webhooks).clone())))
            }
            _ => drop(tokio::spawn(clients::request(server.clone(), server.any(&webhooks).clone()))),
        }
        if server.has_failed() {
            return;
        }
    }
    server.calm();
    // Requests and writes that are under way may still land.
    sleep(4 * HOLD).await;
    for _ in 0..SETTLE {
        if check::settled(server, &all).is_ok() {
            return;
        }
        sleep(HOLD).await;
    }
    check::settled(server, &all).unwrap_or_else(|why| server.state.lock().fail(why));
}

/// Runs one seed. The same seed always has the same history.
pub fn run(seed: u64, without: Option<Rule>) -> Run {
    run_with(seed, without.map(Fault::Without))
}

pub fn run_with(seed: u64, fault: Option<Fault>) -> Run {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O").block_on(async {
        let server = Arc::new(Server::new(seed, fault));
        story(&server).await;
        let state = &mut *server.state.lock();
        Run { seed, counts: state.counts, failure: state.failure.take(), history: std::mem::take(&mut state.history) }
    })
}

/// Runs seeds on every core, until one fails.
pub fn search(seeds: Range<u64>, without: Option<Rule>) -> Result<Counts, Box<Run>> {
    search_with(seeds, without.map(Fault::Without))
}

pub fn search_with(seeds: Range<u64>, fault: Option<Fault>) -> Result<Counts, Box<Run>> {
    let (next, result) = (AtomicU64::new(seeds.start), Mutex::new(Ok(Counts::default())));
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < seeds.end)
        {
            let (run, mut result) = (run_with(seed, fault), result.lock());
            match &mut *result {
                Err(_) => return,
                Ok(_) if run.failure.is_some() => *result = Err(Box::new(run)),
                Ok(Counts {
                    stored,
                    refused,
                    rolled_back,
                    released,
                    crashes,
                    reserved,
                    retained,
                    renumbered,
                    passed_on,
                }) => {
                    *reserved += run.counts.reserved;
                    *retained += run.counts.retained;
                    *renumbered += run.counts.renumbered;
                    *passed_on += run.counts.passed_on;
                    *stored += run.counts.stored;
                    *refused += run.counts.refused;
                    *rolled_back += run.counts.rolled_back;
                    *released += run.counts.released;
                    *crashes += run.counts.crashes;
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| drop(scope.spawn(work)))
    });
    result.into_inner()
}
