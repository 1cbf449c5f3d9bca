//! The tree-structured Parzen estimator: draw candidates near the leading trials, and take the one that is most
//! likely under their density relative to that of all the others.
//!
//! Each trial is one kernel over all domains, so parameters that are good together are drawn together.
//! Running and failed trials count among the others, which steers suggestions away from them.

use std::f64::consts::TAU;

use super::cube::{Cube, Row, Scale};
use super::history::Evidence;
use super::noise::Dice;
use super::pareto;

/// One in so many results leads, up to [`MOST_LEADERS`].
const RESULTS_PER_LEADER: usize = 10;
const MOST_LEADERS: usize = 25;
const CANDIDATES: usize = 24;
/// If every candidate has been tried, draw again, further out, up to so many times.
const ROUNDS: i32 = 6;

/// A kernel is this share of the leaders' spread wide, and at most [`WIDEST`].
const SPREAD: f64 = 0.8;
const WIDEST: f64 = 0.3;
/// It is at least this wide after ten results; that floor falls with their number to the power [`NARROWING`].
const NARROWEST: f64 = 0.15;
const NARROWING: f64 = 0.7;
/// The least chance that a kernel draws an unordered option at random.
const LEAST_CHANCE: f64 = 0.1;
/// The weight of the uniform density beside the leaders' kernels, which weigh 1 together.
const UNIFORM: f64 = 0.1;

pub(super) fn choose(
    cube: &Cube,
    evidence: &Evidence<'_>,
    dice: &mut Dice,
    is_new: &dyn Fn(&[f64]) -> bool,
) -> Option<Row> {
    let ended = &evidence.ended;
    let scores: Vec<&[f64]> = ended.iter().map(|outcome| outcome.scores).collect();
    let objectives = scores[0].len();
    let count = (objectives * ended.len()).div_ceil(RESULTS_PER_LEADER).clamp(2, MOST_LEADERS);
    let leading = pareto::leaders(&scores, count);
    let leaders: Vec<&[f64]> = leading.iter().map(|&index| ended[index].row).collect();
    let others = (0..ended.len()).filter(|index| !leading.contains(index)).map(|index| ended[index].row);
    let others: Vec<&[f64]> = others.chain(evidence.running.iter().copied()).collect();

    let weights = by_rank(leaders.len(), objectives);
    let widths: Vec<f64> =
        (0..cube.axes.len()).map(|dim| width(cube, dim, &leaders, &weights, ended.len())).collect();
    let likely =
        Density::new(cube, &widths, &leaders, weights.iter().map(|weight| libm::log(*weight)), UNIFORM);
    // Only the ratio's order matters, so this one need not sum to 1.
    let crowded = Density::new(cube, &widths, &others, others.iter().map(|_| 0.0), 1.0);

    (0..ROUNDS).find_map(|round| {
        let reach = libm::pow(1.5, round.into());
        let mut candidates: Vec<(f32, Row)> = (0..CANDIDATES)
            .map(|_| {
                let row = near(cube, leaders[dice.weighted(&weights)], &widths, reach, dice);
                (likely.ln_at(&row) - crowded.ln_at(&row), row)
            })
            .collect();
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        candidates.into_iter().map(|(_, row)| row).find(|row| is_new(row))
    })
}

/// Weights that sum to 1 and fall with rank. With more objectives, rank says less, and they fall more slowly.
fn by_rank(count: usize, objectives: usize) -> Vec<f64> {
    let weights = (1..=count).map(|rank| libm::pow(rank as f64, -1.0 / objectives as f64));
    let total: f64 = weights.clone().sum();
    weights.map(|weight| weight / total).collect()
}

/// The kernel along one domain: a standard deviation if it is ordered, else the chance of a random option.
fn width(cube: &Cube, dim: usize, leaders: &[&[f64]], weights: &[f64], results: usize) -> f64 {
    let numbers = leaders.iter().map(|row| row[dim]).zip(weights.iter().copied());
    let active: Vec<(f64, f64)> = numbers.filter(|(number, _)| !number.is_nan()).collect();
    let axis = &cube.axes[dim];
    if let Scale::Options(options) = axis.scale {
        return (options as f64 / (options + active.len()) as f64).max(LEAST_CHANCE);
    }
    let Some(&(best, _)) = active.first() else { return WIDEST };
    let mass: f64 = active.iter().map(|(_, weight)| weight).sum();
    let mean = active.iter().map(|(number, weight)| number * weight).sum::<f64>() / mass;
    let variance =
        active.iter().map(|(number, weight)| (number - mean) * (number - mean) * weight).sum::<f64>() / mass;
    let floor = NARROWEST * libm::pow(10.0 / results as f64, NARROWING).min(1.0);
    // However narrow, it must reach the next integer or step.
    (SPREAD * variance.sqrt()).clamp(floor, WIDEST).max(axis.cell(best) / 2.0)
}

/// A draw from the kernel at `centre`, widened by `reach`.
fn near(cube: &Cube, centre: &[f64], widths: &[f64], reach: f64, dice: &mut Dice) -> Row {
    cube.compose(dice, |dim, dice| match cube.axes[dim].scale {
        Scale::Options(_) if dice.unit() < reach * widths[dim] => f64::NAN,
        Scale::Options(_) => centre[dim],
        Scale::Ordered(_) => {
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
    fn new(
        cube: &'a Cube,
        widths: &'a [f64],
        rows: &[&[f64]],
        ln_weights: impl Iterator<Item = f64>,
        uniform: f64,
    ) -> Self {
        let columns =
            (0..cube.axes.len()).map(|dim| rows.iter().map(|row| row[dim] as f32).collect()).collect();
        let ln_weights = ln_weights.map(|weight| weight as f32).collect();
        Self { cube, widths, columns, ln_weights, ln_uniform: libm::log(uniform) as f32 }
    }

    fn ln_at(&self, row: &[f64]) -> f32 {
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
        // Most kernels are far away, and skipping their exponentials saves most of the time.
        let notable = terms.iter().chain([&self.ln_uniform]).filter(|&&term| term > top - 10.0);
        top + libm::logf(notable.map(|term| libm::expf(term - top)).sum())
    }
}
