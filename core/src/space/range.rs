//! Numeric domains, once checked: drawing from them, and mapping them to and from the unit interval.

use super::{Space, normal};
use crate::value::Value;

/// A normal draw lies within this many standard deviations of the mean.
const NORMAL_REACH: f64 = 9.0;
/// The share of each tail of a normal domain that models stay out of.
const NORMAL_TAIL: f64 = 1e-6;
/// Floats tell whole numbers apart up to here.
const EXACT: f64 = (1u64 << 53) as f64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Range {
    Float {
        low: f64,
        high: f64,
        log: bool,
        step: Option<f64>,
    },
    /// `first * step` up to `last * step`.
    Int {
        first: i64,
        last: i64,
        log: bool,
        step: i64,
    },
    Normal {
        mean: f64,
        sd: f64,
        step: Option<f64>,
    },
}

/// Why a domain cannot be drawn from.
pub(crate) struct Flaw {
    pub cause: &'static str,
    pub hint: &'static str,
}

const EMPTY: Flaw =
    Flaw { cause: "is an empty or reversed range", hint: "give the lower bound first, and below the upper" };
const NOT_POSITIVE: Flaw =
    Flaw { cause: "is on a log scale but reaches zero or below", hint: "give bounds above zero" };
const BAD_STEP: Flaw =
    Flaw { cause: "has a step that is not a positive number", hint: "give a step above zero" };
const NOT_FINITE: Flaw = Flaw {
    cause: "is not finite, or too wide for a float",
    hint: "give finite numbers that lie closer together",
};
const TOO_FINE: Flaw =
    Flaw { cause: "has a step too small for numbers of that size", hint: "give a larger step, or none" };
const OFF_STEP: Flaw = Flaw {
    cause: "has a bound that is no multiple of its step",
    hint: "round the bounds to multiples of the step",
};
const NO_MULTIPLE: Flaw =
    Flaw { cause: "holds no multiple of its step", hint: "widen the range, or lower the step" };
const NO_SPREAD: Flaw = Flaw { cause: "has no spread", hint: "give a standard deviation above zero" };
const NO_RANGE: Flaw = Flaw { cause: "is not a range of numbers", hint: "give a lower and an upper bound" };

fn require(holds: bool, flaw: Flaw) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(flaw) }
}

fn require_step(step: f64, largest: f64) -> Result<(), Flaw> {
    require(step > 0.0 && step.is_finite(), BAD_STEP)?;
    require((largest + step).is_finite(), NOT_FINITE)?;
    require(largest / step < EXACT, TOO_FINE)
}

/// One of `count` places, each as likely as the others when `bits` are random.
pub(crate) fn pick(bits: u64, count: usize) -> usize {
    ((u128::from(bits) * count as u128) >> 64) as usize
}

/// A number strictly between 0 and 1, uniform when `bits` are random.
pub(crate) fn share(bits: u64) -> f64 {
    ((bits >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

/// `index * step`, as people would write it: three steps of 0.1 make 0.3.
fn multiple(index: f64, step: f64) -> f64 {
    let per_unit = (1.0 / step).round();
    // Adding zero turns -0.0 into 0.0.
    0.0 + if 1.0 / per_unit == step { index / per_unit } else { index * step }
}

fn between(low: f64, high: f64, log: bool, share: f64) -> f64 {
    if log {
        libm::exp(between(libm::log(low), libm::log(high), false, share))
    } else {
        low + share * (high - low)
    }
}

fn share_of(low: f64, high: f64, log: bool, number: f64) -> f64 {
    if log {
        share_of(libm::log(low), libm::log(high), false, libm::log(number))
    } else if high > low {
        ((number - low) / (high - low)).clamp(0.0, 1.0)
    } else {
        0.5
    }
}

impl Range {
    pub fn of(space: &Space) -> Result<Self, Flaw> {
        match *space {
            Space::Float { low, high, log, step } => {
                require((high - low).is_finite(), NOT_FINITE)?;
                require(low < high || (low == high && step.is_some()), EMPTY)?;
                require(!log || low > 0.0, NOT_POSITIVE)?;
                if let Some(step) = step {
                    require_step(step, low.abs().max(high.abs()))?;
                    let whole = |steps: f64| (steps - steps.round()).abs() <= 1e-7 * steps.abs().max(1.0);
                    require(whole(low / step) && whole(high / step), OFF_STEP)?;
                }
                Ok(Self::Float { low, high, log, step })
            }
            Space::Int { low, high, log, step } => {
                require(step > 0, BAD_STEP)?;
                require(low <= high, EMPTY)?;
                require(!log || low > 0, NOT_POSITIVE)?;
                let first = low.div_euclid(step) + i64::from(low.rem_euclid(step) != 0);
                let last = high.div_euclid(step);
                require(first <= last, NO_MULTIPLE)?;
                Ok(Self::Int { first, last, log, step })
            }
            Space::Normal { mean, sd, step } => {
                let largest = mean.abs() + NORMAL_REACH * sd.abs();
                require(largest.is_finite(), NOT_FINITE)?;
                require(sd > 0.0, NO_SPREAD)?;
                step.map_or(Ok(()), |step| require_step(step, largest))?;
                Ok(Self::Normal { mean, sd, step })
            }
            _ => Err(NO_RANGE),
        }
    }

    /// The value for 64 random bits. It rises with them, so evenly spread bits give evenly spread values.
    pub fn draw(&self, bits: u64) -> Value {
        let share = share(bits);
        match *self {
            Self::Int { first, last, log: false, step } => {
                let offset = (u128::from(bits) * (u128::from(last.abs_diff(first)) + 1)) >> 64;
                Value::Int(first.wrapping_add_unsigned(offset as u64) * step)
            }
            Self::Normal { mean, sd, .. } => self.nearest(mean + sd * normal::quantile(share)),
            _ => self.nearest(self.at(share)),
        }
    }

    /// The value of this range that lies nearest to `number`.
    pub fn nearest(&self, number: f64) -> Value {
        match *self {
            Self::Int { first, last, step, .. } => {
                Value::Int(((number / step as f64).round() as i64).clamp(first, last) * step)
            }
            _ => Value::Float(self.snap(number)),
        }
    }

    fn snap(&self, number: f64) -> f64 {
        let rounded = |step: f64| multiple((number / step).round_ties_even(), step);
        match *self {
            Self::Float { low, high, step: None, .. } => number.clamp(low, high.next_down()),
            Self::Float { low, high, step: Some(step), .. } => rounded(step).clamp(low, high),
            Self::Int { first, last, step, .. } => {
                (((number / step as f64).round() as i64).clamp(first, last) * step) as f64
            }
            Self::Normal { step, .. } => step.map_or(number, rounded),
        }
    }

    /// The value at `position`, from 0 to 1 along the range's own scale.
    pub fn at(&self, position: f64) -> f64 {
        self.snap(match *self {
            Self::Float { low, high, log, .. } => between(low, high, log, position),
            Self::Int { first, last, log, step } => {
                between(first as f64, last as f64 + 1.0, log, position).floor() * step as f64
            }
            Self::Normal { mean, sd, .. } => {
                mean + sd * normal::quantile(position.clamp(NORMAL_TAIL, 1.0 - NORMAL_TAIL))
            }
        })
    }

    /// The inverse of [`Self::at`], for a number that the range [holds](Self::holds).
    pub fn position(&self, number: f64) -> f64 {
        match *self {
            Self::Float { low, high, log, .. } => share_of(low, high, log, number),
            Self::Int { first, last, log, step } => {
                let edge = |index| share_of(first as f64, last as f64 + 1.0, log, index);
                let index = number / step as f64;
                (edge(index) + edge(index + 1.0)) / 2.0
            }
            Self::Normal { mean, sd, .. } => normal::cdf((number - mean) / sd),
        }
    }

    /// Whether `number` lies within the bounds, on a step or not.
    pub fn holds(&self, number: f64) -> bool {
        if let Self::Normal { .. } = self {
            return number.is_finite();
        }
        let (low, high) = self.ends();
        (low..=high).contains(&number)
    }

    fn step(&self) -> Option<f64> {
        match *self {
            Self::Int { step, .. } => Some(step as f64),
            Self::Float { step, .. } | Self::Normal { step, .. } => step,
        }
    }

    pub fn is_continuous(&self) -> bool {
        self.step().is_none()
    }

    /// The lowest and the highest value. Those of a normal range are where models stop.
    fn ends(&self) -> (f64, f64) {
        match *self {
            Self::Float { low, high, .. } => (low, high),
            Self::Int { first, last, step, .. } => ((first * step) as f64, (last * step) as f64),
            Self::Normal { .. } => (self.at(0.0), self.at(1.0)),
        }
    }

    /// How many values lie between its ends, unless it is continuous.
    pub fn count(&self) -> Option<u64> {
        let (step, (low, high)) = (self.step()?, self.ends());
        Some((((high - low) / step).round() as u64).saturating_add(1))
    }

    /// The value `index` steps above the lowest.
    pub fn nth(&self, index: u64) -> f64 {
        self.snap(self.ends().0 + index as f64 * self.step().unwrap_or(0.0))
    }

    /// How far the value at `position` is from its farther neighbour, in positions; zero if it is continuous.
    pub fn cell(&self, position: f64) -> f64 {
        let Some(step) = self.step() else { return 0.0 };
        let number = self.at(position);
        let distance = |other: f64| (self.position(self.snap(other)) - self.position(number)).abs();
        distance(number - step).max(distance(number + step))
    }
}
