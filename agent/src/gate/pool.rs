//! A queue with a few threads, which start when they are first needed.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use crate::locks::lock;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

/// Its users bound the number of jobs.
pub struct Pool {
    name: &'static str,
    max_threads: usize,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Pool {
    pub fn new(name: &'static str, max_threads: usize) -> Self {
        Self { name, max_threads, shared: Arc::default() }
    }

    /// If no thread can start, the job waits for the next call.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.shared.0);
        state.jobs.push_back(Box::new(job));
        if state.jobs.len() > state.idle && state.threads < self.max_threads {
            let shared = self.shared.clone();
            let started =
                thread::Builder::new().name(self.name.into()).spawn(move || work(&shared));
            state.threads += usize::from(started.is_ok());
        }
        drop(state);
        self.shared.1.notify_one();
    }
}

fn work((state, has_jobs): &(Mutex<State>, Condvar)) {
    loop {
        let mut waiting = lock(state);
        waiting.idle += 1;
        let mut waiting = has_jobs
            .wait_while(waiting, |it| it.jobs.is_empty())
            .unwrap_or_else(PoisonError::into_inner);
        waiting.idle -= 1;
        let job = waiting.jobs.pop_front();
        drop(waiting);
        job.into_iter().for_each(|job| job());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_stuck_job_holds_up_no_other_while_a_thread_is_left() {
        let (pool, (done, results)) = (Pool::new("test", 2), mpsc::channel());
        let (release, released) = mpsc::channel::<()>();
        pool.run(move || _ = released.recv());
        for number in 0..50 {
            let done = done.clone();
            pool.run(move || done.send(number).unwrap());
        }
        assert_eq!(Vec::from_iter(results.iter().take(50)), Vec::from_iter(0..50));
        assert_eq!(lock(&pool.shared.0).threads, 2);
        drop(release);
    }
}
