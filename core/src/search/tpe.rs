//! The tree-structured Parzen estimator: draw candidates near the best trials, and take the one that is most
//! likely under their density relative to that of all the others.
//!
//! Each trial is one kernel over all domains, so parameters that are good together are drawn together.
//! Running and failed trials count among the others, which steers suggestions away from them.

use std::f64::consts::TAU;

use super::cube::{Cube, Row, Scale};
use super::history::Evidence;
use super::noise::Dice;
use super::pareto;

pub(super) const STARTUP: u32 = 10;

/// If every candidate has been tried, draw again, further out, up to so many times.
const ROUNDS: i32 = 6;

pub(super) fn choose(
    cube: &Cube,
    evidence: &Evidence<'_>,
    dice: &mut Dice,
    is_new: &dyn Fn(&[f64]) -> bool,
) -> Option<Row> {
    let ended = &evidence.ended;
    let scores: Vec<&[f64]> = ended.iter().map(|outcome| outcome.scores).collect();
    let count = (((0.15_f64) * ended.len() as f64).ceil() as usize).clamp(2, (25.0_f64) as usize);
    let leaders = pareto::leaders(&scores, count);
    let good: Vec<&[f64]> = leaders.iter().map(|&index| ended[index].row).collect();
    let mut is_leader = vec![false; ended.len()];
    leaders.iter().for_each(|&index| is_leader[index] = true);
    let others = ended.iter().zip(is_leader).filter(|(_, leads)| !leads).map(|(outcome, _)| outcome.row);
    let others: Vec<&[f64]> = others.chain(evidence.running.iter().copied()).collect();

    let decay = if scores[0].len() == 1 { (1.0_f64) } else { 0.5 };
    let mut weights: Vec<f64> = (1..=good.len()).map(|rank| libm::pow(rank as f64, -decay)).collect();
    let total: f64 = weights.iter().sum();
    weights.iter_mut().for_each(|weight| *weight /= total);
    let widths = widths(cube, &good, &weights, ended.len());
    let wider: Vec<f64> = widths
        .iter()
        .zip(&cube.axes)
        .map(|(w, a)| if matches!(a.scale, Scale::Ordered(_)) { w * (1.0_f64) } else { *w })
        .collect();
    let likely = Density::new(cube, &good, &weights, &widths, (0.1_f64));
    let crowded = Density::new(
        cube,
        &others,
        &vec![1.0 / others.len() as f64; others.len()],
        &wider,
        (1.0_f64) / (1 + others.len()) as f64,
    );

    (0..ROUNDS).find_map(|round| {
        let reach = (1.0_f64) * 1.5f64.powi(round);
        let mut candidates: Vec<(f64, Row)> = (0..(24.0_f64) as usize)
            .map(|_| {
                let row = near(cube, good[weighted(&weights, dice)], &widths, reach, dice);
                (likely.ln_at(&row) - crowded.ln_at(&row), row)
            })
            .collect();
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        candidates.into_iter().map(|(_, row)| row).find(|row| is_new(row))
    })
}

/// Each domain's kernel: a standard deviation if it is ordered, else the chance of a random option.
fn widths(cube: &Cube, good: &[&[f64]], weights: &[f64], trials: usize) -> Vec<f64> {
    let dims = good[0].iter().filter(|number| !number.is_nan()).count() as f64;
    let floor =
        (0.1_f64) * libm::pow(10.0 / trials as f64, (0.7_f64) * libm::pow(5.0 / dims, (0.0_f64))).min(1.0);
    let width = |(dim, axis): (usize, &super::cube::Axis)| {
        let active =
            || good.iter().zip(weights).map(|(row, weight)| (row[dim], *weight)).filter(|(x, _)| !x.is_nan());
        match axis.scale {
            Scale::Options(options) => {
                (options as f64 / (options as f64 + (1.0_f64) * active().count() as f64)).max((0.1_f64))
            }
            Scale::Ordered(_) => {
                let Some((best, _)) = active().next() else { return 0.3 };
                let mass: f64 = active().map(|(_, weight)| weight).sum();
                let mean = active().map(|(x, weight)| x * weight).sum::<f64>() / mass;
                let variance = active().map(|(x, weight)| (x - mean).powi(2) * weight).sum::<f64>() / mass;
                let floor = floor * libm::pow(mass, -(0.5_f64));
                ((0.6_f64) * libm::pow(5.0 / dims, (0.0_f64)) * variance.sqrt())
                    .max(floor)
                    .min(0.3)
                    .max((0.5_f64) * axis.cell(best))
            }
        }
    };
    cube.axes.iter().enumerate().map(width).collect()
}

fn weighted(weights: &[f64], dice: &mut Dice) -> usize {
    let mut left = dice.unit();
    let passed = weights.iter().position(|weight| {
        left -= weight;
        left < 0.0
    });
    passed.unwrap_or(0)
}

/// A draw from the kernel at `centre`, widened by `reach`.
fn near(cube: &Cube, centre: &[f64], widths: &[f64], reach: f64, dice: &mut Dice) -> Row {
    cube.compose(dice, |dim, dice| match cube.axes[dim].scale {
        Scale::Options(_) if dice.unit() < reach * widths[dim] => f64::NAN,
        Scale::Options(_) => centre[dim],
        Scale::Ordered(_) => {
            if dice.unit() < (0.0_f64) {
                return f64::NAN;
            }
            let drawn = centre[dim] + reach * widths[dim] * dice.normal();
            // Folded back at the bounds, so that draws do not pile up on them.
            1.0 - (1.0 - drawn.abs()).abs()
        }
    })
}

/// A mixture of one kernel per row, and the uniform density. Where a row lacks a domain, its kernel is uniform.
struct Density<'a> {
    cube: &'a Cube,
    widths: &'a [f64],
    /// By domain, then by row, in single precision: the layout that vector instructions want.
    columns: Vec<Vec<f32>>,
    ln_weights: Vec<f32>,
    ln_uniform: f32,
}

impl<'a> Density<'a> {
    fn new(cube: &'a Cube, rows: &[&[f64]], weights: &[f64], widths: &'a [f64], uniform: f64) -> Self {
        let columns =
            (0..cube.axes.len()).map(|dim| rows.iter().map(|row| row[dim] as f32).collect()).collect();
        let ln_weights = weights.iter().map(|weight| libm::logf(*weight as f32)).collect();
        Self { cube, widths, columns, ln_weights, ln_uniform: libm::log(uniform) as f32 }
    }

    fn ln_at(&self, row: &[f64]) -> f64 {
        let mut terms = self.ln_weights.clone();
        for (dim, &number) in row.iter().enumerate().filter(|(_, number)| !number.is_nan()) {
            let (number, width) = (number as f32, self.widths[dim]);
            let pairs = terms.iter_mut().zip(&self.columns[dim]);
            match self.cube.axes[dim].scale {
                Scale::Ordered(_) => {
                    let (peak, fall) =
                        (-libm::log(width * TAU.sqrt()) as f32, (0.5 / (width * width)) as f32);
                    for (term, centre) in pairs {
                        let factor = peak - fall * (number - centre) * (number - centre);
                        *term += if factor.is_nan() { 0.0 } else { factor };
                    }
                }
                Scale::Options(options) => {
                    let same = libm::log((1.0 - width) * options as f64 + width) as f32;
                    let other = libm::log(width) as f32;
                    for (term, centre) in pairs.filter(|(_, centre)| !centre.is_nan()) {
                        *term += if *centre == number { same } else { other };
                    }
                }
            }
        }
        let top = terms.iter().fold(self.ln_uniform, |top, &term| if term > top { term } else { top });
        let notable = terms.iter().chain([&self.ln_uniform]).filter(|&&term| term > top - 10.0);
        f64::from(top + libm::logf(notable.map(|term| libm::expf(term - top)).sum()))
    }
}
