//! Peak memory as a short sum of terms, such as `a + b * batch + c * batch * width`.
//!
//! Terms are added one by one, by least squares on the relative error, and only while the best of them
//! explains more than the luckiest of so many candidates would. That is what keeps a learning rate out.

use std::collections::BTreeSet;

use super::feature::{Feature, Features, Lookup};

const MAX_TERMS: usize = 6;
const MAX_FACTORS: usize = 48;
/// So many of the likeliest factors are also tried in pairs from the start.
const PAIRED_FACTORS: usize = 8;
/// Relative errors of this size are put down to measurement.
const NOISE: f64 = 0.01;
/// The accepted chance that a term is there by luck.
const RISK: f64 = 0.1;
/// No prediction exceeds the highest peak by more than this factor.
const MAX_REACH: f64 = 32.0;

#[derive(Clone, Debug)]
pub struct Sample {
    /// Counts the completed trials.
    pub number: u64,
    pub features: Features,
    pub peak: f64,
}

#[derive(Clone, Debug)]
struct Factor {
    key: String,
    shape: Shape,
    /// How plausible it is beforehand; 1 for a size that enters linearly.
    prior: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Power(i32),
    Is(Feature),
}

impl Factor {
    fn at(&self, config: &impl Lookup) -> f64 {
        let feature = config.feature(&self.key);
        match self.shape {
            Shape::Power(power) => feature.and_then(Feature::number).map_or(0.0, |number| number.powi(power)),
            Shape::Is(level) => f64::from(feature == Some(level)),
        }
    }
}

/// The factors that the samples can tell anything about, the likeliest first.
fn factors(samples: &[Sample]) -> Vec<Factor> {
    let keys: BTreeSet<_> = samples.iter().flat_map(|sample| sample.features.keys()).collect();
    let mut factors = Vec::new();
    for key in keys {
        let seen: Vec<_> = samples.iter().filter_map(|sample| sample.features.feature(key)).collect();
        if seen.len() == samples.len() && seen.iter().all(|feature| *feature == seen[0]) {
            continue;
        }
        let mut add = |shape, prior| factors.push(Factor { key: key.clone(), shape, prior });
        if seen.iter().any(|feature| feature.number().is_some()) {
            let prior =
                if seen.iter().any(|feature| matches!(feature, Feature::Real(_))) { 0.02 } else { 1.0 };
            add(Shape::Power(1), prior);
            add(Shape::Power(2), prior / 4.0);
        }
        for (index, level) in seen.iter().enumerate() {
            let earlier = seen[..index].iter().filter(|other| *other == level).count();
            match (level, earlier) {
                (Feature::Label(_), 0) => add(Shape::Is(*level), 0.5),
                // A number that recurs may be a name in disguise.
                (Feature::Count(_), 1) => add(Shape::Is(*level), 0.05),
                _ => {}
            }
        }
    }
    factors.sort_by(|a, b| b.prior.total_cmp(&a.prior));
    factors.truncate(MAX_FACTORS);
    factors
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn subtract(from: &mut [f64], times: f64, what: &[f64]) {
    from.iter_mut().zip(what).for_each(|(from, what)| *from -= times * what);
}

/// A term of the sum, with what Gram-Schmidt makes of its column against the earlier terms'.
struct Step {
    /// Indices of its factors.
    term: Vec<usize>,
    /// Of unit length, and orthogonal to those of the earlier steps.
    direction: Vec<f64>,
    /// The column in terms of all directions up to its own.
    parts: Vec<f64>,
}

/// A fit in the making. Each row is divided by its peak, so the target is a column of ones.
struct Selection<'a> {
    samples: &'a [Sample],
    factors: Vec<Factor>,
    columns: Vec<Vec<f64>>,
    steps: Vec<Step>,
    residual: Vec<f64>,
}

impl<'a> Selection<'a> {
    /// Starts from the constant term.
    fn new(samples: &'a [Sample], factors: Vec<Factor>) -> Self {
        let column = |factor: &Factor| samples.iter().map(|sample| factor.at(&sample.features)).collect();
        let columns = factors.iter().map(column).collect();
        let mut selection =
            Self { samples, factors, columns, steps: Vec::new(), residual: vec![1.0; samples.len()] };
        selection.take(selection.step(Vec::new()).expect("peaks are positive"));
        selection
    }

    /// `None` if the term adds nothing to the earlier ones.
    fn step(&self, term: Vec<usize>) -> Option<Step> {
        let entry = |(row, sample): (usize, &Sample)| {
            term.iter().map(|factor| self.columns[*factor][row]).product::<f64>() / sample.peak
        };
        let mut direction: Vec<f64> = self.samples.iter().enumerate().map(entry).collect();
        let whole = dot(&direction, &direction).sqrt();
        let mut parts = Vec::with_capacity(self.steps.len() + 1);
        for step in &self.steps {
            let part = dot(&direction, &step.direction);
            subtract(&mut direction, part, &step.direction);
            parts.push(part);
        }
        let left = dot(&direction, &direction).sqrt();
        direction.iter_mut().for_each(|entry| *entry /= left);
        parts.push(left);
        (left > 1e-6 * whole).then_some(Step { term, direction, parts })
    }

    fn take(&mut self, step: Step) {
        let explained = dot(&self.residual, &step.direction);
        subtract(&mut self.residual, explained, &step.direction);
        self.steps.push(step);
    }

    /// Each factor alone or times a chosen term, and the likeliest in pairs.
    fn candidates(&self) -> Vec<Vec<usize>> {
        let count = self.factors.len();
        let short = self.steps.iter().filter(|step| step.term.len() < 3);
        let extended = short.flat_map(|step| (0..count).map(|factor| [&step.term[..], &[factor]].concat()));
        let pairs = (0..count.min(PAIRED_FACTORS)).flat_map(|a| (0..a).map(move |b| vec![a, b]));
        extended.chain(pairs).collect()
    }

    /// The next term, if there is one that luck does not explain.
    fn best(&self) -> Option<Step> {
        let floor = self.samples.len() as f64 * NOISE * NOISE;
        let error = dot(&self.residual, &self.residual);
        let spare = self.samples.len().checked_sub(self.steps.len() + 1).filter(|_| error > floor)?;
        let prior =
            |term: &[usize]| term.iter().map(|factor| self.factors[*factor].prior / 4.0).product::<f64>();
        let steps: Vec<_> = self.candidates().into_iter().filter_map(|term| self.step(term)).collect();
        let all: f64 = steps.iter().map(|step| prior(&step.term)).sum();
        // A random direction leaves as little of the error with about this chance.
        let luck = |step: &Step| {
            let left = (error - dot(&self.residual, &step.direction).powi(2)).max(floor / 10.0);
            libm::pow(left / error, spare as f64 / 2.0) * all.max(0.25) / prior(&step.term)
        };
        if self.samples.len() == 2 {
            // Two peaks prove nothing, but a size that rose with them is reason enough to be careful.
            let rose = |step: &Step| prior(&step.term) >= 0.25 && dot(&self.residual, &step.direction) > 0.0;
            return steps.into_iter().find(rose);
        }
        let scored = steps.into_iter().map(|step| (luck(&step), step));
        scored.filter(|(luck, _)| *luck < RISK).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, step)| step)
    }

    /// The terms with their weights, by back substitution.
    fn terms(&self) -> Vec<(f64, Vec<Factor>)> {
        let mut weights: Vec<f64> = self.steps.iter().map(|step| step.direction.iter().sum()).collect();
        for (index, step) in self.steps.iter().enumerate().rev() {
            let weight = weights[index] / step.parts[index];
            subtract(&mut weights[..index], weight, &step.parts);
            weights[index] = weight;
        }
        let factors = |step: &Step| step.term.iter().map(|factor| self.factors[*factor].clone()).collect();
        weights.into_iter().zip(self.steps.iter().map(factors)).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Model {
    terms: Vec<(f64, Vec<Factor>)>,
    /// For each key that the terms use: what the samples had there.
    known: Vec<(String, Vec<Option<Feature>>)>,
    lowest: f64,
    highest: f64,
    /// The highest value of the sum for any sample, and the most by which a sample exceeded its own.
    highest_typical: f64,
    headroom: f64,
}

impl Model {
    /// There must be a sample.
    pub fn fit(samples: &[Sample]) -> Self {
        let lowest = samples.iter().map(|sample| sample.peak).fold(f64::INFINITY, f64::min);
        let highest = samples.iter().map(|sample| sample.peak).fold(0.0, f64::max);
        let varies = highest > lowest * (1.0 + 2.0 * NOISE);
        let mut selection = Selection::new(samples, if varies { factors(samples) } else { Vec::new() });
        while selection.steps.len() <= MAX_TERMS
            && let Some(step) = selection.best()
        {
            selection.take(step);
        }
        let terms = selection.terms();
        let keys: BTreeSet<_> =
            terms.iter().flat_map(|(_, factors)| factors).map(|factor| &factor.key).collect();
        let seen =
            |key: &String| (key.clone(), samples.iter().map(|sample| sample.features.feature(key)).collect());
        let known = keys.into_iter().map(seen).collect();
        // With two samples, the model may raise a reservation but not lower one.
        let lowest = if samples.len() > 2 { lowest } else { highest };
        let mut model = Self { terms, known, lowest, highest, highest_typical: lowest, headroom: 1.0 };
        for sample in samples {
            let typical = model.typical(&sample.features);
            model.highest_typical = model.highest_typical.max(typical);
            model.headroom = model.headroom.max(sample.peak / typical);
        }
        model
    }

    /// The peak that is typical of such a config.
    pub fn typical(&self, config: &impl Lookup) -> f64 {
        let term = |(weight, factors): &(f64, Vec<Factor>)| {
            weight * factors.iter().map(|factor| factor.at(config)).product::<f64>()
        };
        self.terms.iter().map(term).sum::<f64>().max(self.lowest).min(MAX_REACH * self.highest)
    }

    /// The most that such a config should need. It is never less than a sample of that kind did.
    pub fn most(&self, config: &impl Lookup) -> f64 {
        let typical = self.typical(config);
        let ceiling = self.highest * (typical / self.highest_typical).max(1.0);
        if self.is_strange(config) { ceiling } else { ceiling.min(typical * self.headroom) }
    }

    /// Whether the terms cannot speak for a config, such as a kind of model that has not run yet.
    fn is_strange(&self, config: &impl Lookup) -> bool {
        let by_level = |key: &String| {
            let mut factors = self.terms.iter().flat_map(|(_, factors)| factors);
            factors.any(|factor| factor.key == *key && matches!(factor.shape, Shape::Is(_)))
        };
        self.known.iter().any(|(key, seen)| {
            let feature = config.feature(key);
            !seen.contains(&feature) && (feature.and_then(Feature::number).is_none() || by_level(key))
        })
    }
}
