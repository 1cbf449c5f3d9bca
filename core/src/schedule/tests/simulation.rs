//! A small seeded cluster: trials that train, fail and are retried, on fewer slots than there are trials.

use rand::RngExt;
use rand::seq::IteratorRandom;

use super::desk::Desk;
use super::*;

#[derive(Clone, Copy, Debug)]
pub struct World {
    pub trials: u64,
    pub slots: usize,
    /// Most unfinished trials.
    pub cap: usize,
    /// Every trial ends by a stop criterion at this iteration.
    pub iterations: u32,
    /// Trials save no checkpoints, and so a paused one keeps its slot.
    pub sticky: bool,
    pub may_restart: bool,
    /// The chance, at each step, of each kind of fault.
    pub faults: f64,
    /// What one step adds to the score, by rate.
    pub gain: fn(f64) -> f64,
}

impl World {
    pub const CALM: Self = Self {
        trials: 4,
        slots: 2,
        cap: usize::MAX,
        iterations: 20,
        sticky: false,
        may_restart: true,
        faults: 0.0,
        gain: |rate| rate,
    };

    pub fn random(rng: &mut ChaCha8Rng) -> Self {
        Self {
            trials: rng.random_range(1..14),
            slots: rng.random_range(1..4),
            cap: if rng.random_bool(0.3) { rng.random_range(1..5) } else { usize::MAX },
            iterations: rng.random_range(3..14),
            sticky: rng.random_bool(0.2),
            may_restart: rng.random_bool(0.9),
            faults: if rng.random_bool(0.7) { 0.02 } else { 0.0 },
            ..Self::CALM
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Weights {
    pub iteration: u32,
    pub seconds: f64,
    pub score: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Queued,
    Running,
    /// Held or released; the desk knows which.
    Paused,
    Ended,
}

pub struct Trial {
    state: State,
    pub config: Value,
    pub weights: Weights,
    pub steps: u32,
    /// As it was when the trial last got a verdict or a slot.
    gate: Option<Threshold>,
    resume_from: Weights,
    checkpoints: u32,
}

pub struct Simulation {
    world: World,
    rng: ChaCha8Rng,
    pub desk: Desk,
    pub trials: Vec<Trial>,
    checkpoints: BTreeMap<CheckpointId, (Weights, Value)>,
    /// Each clone's weights before, and after.
    pub exploits: Vec<(Weights, Weights)>,
    pub most_pinned: usize,
}

impl Simulation {
    pub fn run(spec: &SchedulerSpec, world: World, seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut desk = Desk::new(spec.clone(), 0);
        desk.rebuild_every = rng.random_range(5..40);
        let (trials, checkpoints, exploits) = Default::default();
        let mut simulation = Self { world, rng, desk, trials, checkpoints, exploits, most_pinned: 0 };
        let ended = (0..100_000).any(|_| !simulation.turn());
        assert!(ended, "it never ends");
        simulation
    }

    fn all(&self, wanted: impl Fn(State) -> bool) -> Vec<u64> {
        (0..).zip(&self.trials).filter(|(_, trial)| wanted(trial.state)).map(|(number, _)| number).collect()
    }

    fn trial(&mut self, number: u64) -> &mut Trial {
        &mut self.trials[number as usize]
    }

    fn fault(&mut self) -> bool {
        self.rng.random_bool(self.world.faults)
    }

    fn more_to_come(&self) -> bool {
        (self.trials.len() as u64) < self.world.trials
    }

    fn may_admit(&self) -> bool {
        self.more_to_come() && self.all(|state| state != State::Ended).len() < self.world.cap
    }

    fn admit(&mut self) -> u64 {
        let number = self.trials.len() as u64;
        self.trials.push(Trial {
            state: State::Queued,
            config: config(self.rng.random()),
            weights: Weights::default(),
            steps: 0,
            gate: None,
            resume_from: Weights::default(),
            checkpoints: 0,
        });
        self.desk.admit(number);
        number
    }

    /// Whether anything is left to do after it.
    fn turn(&mut self) -> bool {
        for (number, _) in std::mem::take(&mut self.desk.stopped) {
            self.trial(number).state = State::Ended;
        }
        while self.desk.scheduler.is_population() && self.may_admit() {
            self.admit();
        }
        while let Some(number) = self.next_in_line() {
            self.start(number);
        }
        self.most_pinned = self.most_pinned.max(self.desk.pinned.len());
        if let Some(number) = self.all(|state| state == State::Running).into_iter().choose(&mut self.rng) {
            self.step(number);
            self.disturb();
        } else if self.desk.held.is_empty() {
            assert!(!self.others_wait(), "trials wait, and nothing runs or is held");
            return false;
        } else if self.others_wait() {
            self.desk.stall(Stall::NoRoom);
        } else {
            self.desk.stall(if self.more_to_come() { Stall::Capped } else { Stall::Exhausted });
        }
        true
    }

    fn others_wait(&self) -> bool {
        self.may_admit()
            || !self.desk.released.is_empty()
            || !self.all(|state| state == State::Queued).is_empty()
    }

    fn next_in_line(&mut self) -> Option<u64> {
        let sticky = self.world.sticky;
        let taken = self.all(|state| state == State::Running || (sticky && state == State::Paused)).len();
        let has_room = taken < self.world.slots;
        let queued = self.all(|state| state == State::Queued).into_iter().map(|number| (Some(number), 0.0));
        let fresh = queued.chain(self.may_admit().then_some((None, 0.0))).filter(|_| has_room);
        let released = self.desk.released.iter().map(|(number, order)| (Some(*number), *order));
        let (next, _) =
            fresh.chain(released.filter(|_| has_room || sticky)).min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(next.unwrap_or_else(|| self.admit()))
    }

    fn start(&mut self, number: u64) {
        if self.trial(number).state == State::Paused
            && let Some(exploit) = self.desk.resume_if(number, self.world.may_restart)
        {
            let (weights, donor_config) = self.checkpoints[&exploit.checkpoint].clone();
            assert_eq!(exploit.donor_config, donor_config, "weights and config come from different places");
            self.exploits.push((self.trials[number as usize].weights, weights));
            let trial = self.trial(number);
            (trial.weights, trial.resume_from, trial.config) = (weights, weights, exploit.config);
        }
        self.trial(number).state = State::Running;
        self.trial(number).gate = self.desk.gate(number);
    }

    fn step(&mut self, number: u64) {
        let seconds = self.rng.random_range(0.5..1.5) * if self.fault() { 9.0 } else { 1.0 };
        let [diverges, omits_score, omits_time] = [self.fault(), self.fault(), self.fault()];
        let others_wait = self.others_wait();
        let trial = &mut self.trials[number as usize];
        trial.steps += 1;
        let weights = &mut trial.weights;
        weights.iteration += 1;
        weights.seconds += seconds;
        weights.score +=
            if diverges { f64::NAN } else { (self.world.gain)(trial.config.number("rate").unwrap()) };
        if weights.iteration >= self.world.iterations {
            return self.end(number);
        }
        let keys = [
            Some((ITERATION, weights.iteration.into())),
            Some((SECONDS, weights.seconds)).filter(|_| !omits_time),
            Some(("score", weights.score)).filter(|_| !omits_score),
        ];
        let metrics: Value = keys.into_iter().flatten().collect();
        let checkpoint =
            (!self.world.sticky).then_some(CheckpointId { trial: TrialNo(number), index: trial.checkpoints });
        if let Some(checkpoint) = checkpoint {
            trial.checkpoints += 1;
            trial.resume_from = trial.weights;
            self.checkpoints.insert(checkpoint, (trial.weights, trial.config.clone()));
        }
        assert_eq!(trial.gate, self.desk.gate(number), "its gate moved while it ran");
        let waits = trial.gate.as_ref().is_some_and(|gate| metrics.number(&gate.key) >= Some(gate.at_least));
        let seen = Seen {
            trial: TrialNo(number),
            config: &trial.config,
            metrics: &metrics,
            checkpoint,
            waits,
            others_wait,
        };
        match self.desk.see(seen) {
            Verdict::Continue if waits => trial.gate = self.desk.gate(number),
            Verdict::Continue => {}
            Verdict::Pause(_) => trial.state = State::Paused,
            Verdict::Stop(_) => trial.state = State::Ended,
        }
    }

    fn end(&mut self, number: u64) {
        self.trial(number).state = State::Ended;
        self.desk.end(number);
    }

    /// Now and then a trial is retried, dies whatever it was doing, or dies and is run again.
    fn disturb(&mut self) {
        let number = self.rng.random_range(0..self.trials.len() as u64);
        let state = self.trial(number).state;
        if state == State::Ended || self.desk.stopped.contains_key(&number) {
            return;
        }
        if self.fault() {
            self.end(number);
            if self.rng.random() {
                return;
            }
            self.desk.admit(number);
        } else if state != State::Running || !self.rng.random_bool(3.0 * self.world.faults) {
            return;
        }
        let from_scratch = self.rng.random_bool(0.3);
        let trial = self.trial(number);
        trial.weights = if from_scratch { Weights::default() } else { trial.resume_from };
        trial.state = State::Queued;
    }
}
