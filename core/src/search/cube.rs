//! A space as models see it. A config is a *row* with one number per domain: a position from 0 to 1, the index
//! of an unordered option, or NaN where the domain belongs to an option that was not taken.

use super::Point;
use super::layout::{Kind, Layout};
use super::noise::Dice;
use crate::space::Range;

pub(super) type Row = Vec<f64>;

pub(super) struct Cube {
    pub axes: Vec<Axis>,
}

pub(super) struct Axis {
    pub scale: Scale,
    parent: Option<(usize, usize)>,
}

pub(super) enum Scale {
    /// Numbers, or the indices of a choice among numbers in order.
    Ordered(Range),
    Options(usize),
}

impl Axis {
    /// The coordinate of a [`Point`] for a number of a row.
    fn coordinate(&self, number: f64) -> f64 {
        match &self.scale {
            Scale::Ordered(range) => range.at(number),
            Scale::Options(_) => number,
        }
    }

    /// The other way round, unless the coordinate lies outside the domain.
    fn number(&self, coordinate: f64) -> Option<f64> {
        match self.scale {
            Scale::Ordered(range) => range.holds(coordinate).then(|| range.position(coordinate)),
            Scale::Options(options) => {
                (0.0..options as f64).contains(&coordinate).then_some(coordinate.floor())
            }
        }
    }

    /// How many values it has, unless it is continuous.
    pub fn count(&self) -> Option<u64> {
        match &self.scale {
            Scale::Ordered(range) => range.count(),
            Scale::Options(options) => Some(*options as u64),
        }
    }

    /// The distance between neighbouring values around `position`; zero if it is continuous.
    pub fn cell(&self, position: f64) -> f64 {
        match &self.scale {
            Scale::Ordered(range) => range.cell(position),
            Scale::Options(_) => 0.0,
        }
    }

    pub fn random(&self, dice: &mut Dice) -> f64 {
        match self.scale {
            Scale::Ordered(_) => dice.unit(),
            Scale::Options(options) => dice.below(options) as f64,
        }
    }

    /// Whether the choice above it, if any, is at the option that it belongs to.
    fn is_active(&self, row: &[f64]) -> bool {
        self.parent.is_none_or(|(parent, option)| row[parent] == option as f64)
    }
}

impl Cube {
    pub fn new(layout: &Layout) -> Self {
        let axes = layout.dims.iter().map(|dim| {
            let scale = match dim.kind {
                Kind::Range(range) => Scale::Ordered(range),
                Kind::Choice { options, ordered: true, .. } => {
                    Scale::Ordered(Range::Int { first: 0, last: options as i64 - 1, log: false, step: 1 })
                }
                Kind::Choice { options, .. } => Scale::Options(options),
                Kind::Grid => unreachable!("model-based searchers refuse grids"),
            };
            Axis { scale, parent: dim.parent }
        });
        Self { axes: axes.collect() }
    }

    /// `None` if the point lacks one of its domains, as one from outside the space does.
    pub fn row(&self, point: &Point) -> Option<Row> {
        let mut row = vec![f64::NAN; self.axes.len()];
        for &(dim, coordinate) in &point.0 {
            row[dim as usize] = self.axes.get(dim as usize)?.number(coordinate)?;
        }
        self.axes
            .iter()
            .zip(&row)
            .all(|(axis, number)| axis.is_active(&row) == number.is_finite())
            .then_some(row)
    }

    pub fn point(&self, row: &[f64]) -> Point {
        let active = self.axes.iter().zip(row).enumerate().filter(|(_, (_, number))| !number.is_nan());
        Point(active.map(|(dim, (axis, number))| (dim as u32, axis.coordinate(*number))).collect())
    }

    /// A row of the space, from what `number` says for each active domain. NaN leaves a domain to chance.
    pub fn compose(&self, dice: &mut Dice, mut number: impl FnMut(usize, &mut Dice) -> f64) -> Row {
        let mut row = vec![f64::NAN; self.axes.len()];
        for (dim, axis) in self.axes.iter().enumerate() {
            if axis.is_active(&row) {
                let wanted = Some(number(dim, dice)).filter(|wanted| !wanted.is_nan());
                let wanted = wanted.unwrap_or_else(|| axis.random(dice));
                row[dim] = match axis.scale {
                    Scale::Options(_) => wanted,
                    Scale::Ordered(range) if range.is_continuous() => wanted.clamp(0.0, 1.0),
                    Scale::Ordered(range) => range.position(range.at(wanted.clamp(0.0, 1.0))),
                };
            }
        }
        row
    }

    pub fn random(&self, dice: &mut Dice) -> Row {
        self.compose(dice, |_, _| f64::NAN)
    }

    /// Every point in turn, like an odometer, from a random one. A continuous domain counts as one random value.
    pub fn all<'a>(&'a self, dice: &'a mut Dice) -> impl Iterator<Item = Point> + 'a {
        let counts: Vec<u64> = self.axes.iter().map(|axis| axis.count().unwrap_or(1)).collect();
        let mut digits: Vec<u64> = counts.iter().map(|count| dice.bits() % count).collect();
        let mut start = None;
        std::iter::from_fn(move || {
            let mut coordinates = vec![f64::NAN; self.axes.len()];
            let mut point = Vec::new();
            for (dim, axis) in self.axes.iter().enumerate() {
                if !axis.is_active(&coordinates) {
                    digits[dim] = 0;
                    continue;
                }
                coordinates[dim] = match axis.scale {
                    Scale::Ordered(range) if range.is_continuous() => range.at(dice.unit()),
                    Scale::Ordered(range) => range.nth(digits[dim]),
                    Scale::Options(_) => digits[dim] as f64,
                };
                point.push((dim as u32, coordinates[dim]));
            }
            match &start {
                Some(start) if *start == digits => return None,
                Some(_) => {}
                None => start = Some(digits.clone()),
            }
            for dim in point.iter().rev().map(|(dim, _)| *dim as usize) {
                digits[dim] = (digits[dim] + 1) % counts[dim];
                if digits[dim] != 0 {
                    break;
                }
            }
            Some(Point(point))
        })
    }
}
