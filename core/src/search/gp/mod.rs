//! Bayesian optimisation: fit a Gaussian process to the results, and take the greatest expected improvement.

mod cholesky;
mod process;

use self::process::Process;
use super::cube::{Cube, Row, Scale};
use super::history::{Evidence, Outcome};
use super::noise::Dice;
use crate::space::normal;

/// Fitting is cubic, so it uses at most so many results: the best half of that number, then the newest.
const MOST_RESULTS: usize = 128;
const MOST_RUNNING: usize = 64;
/// Ground far from every result is expected to score so many standard deviations below their mean. Without
/// this, a small budget goes to the corners of the space.
const PESSIMISM: f64 = 1.5;
/// A result counts as at most so many typical distances behind the best.
const FURTHEST_BEHIND: f64 = 1e6;

/// Half of the candidates are random, and half lie near one of the best few results. The best few candidates
/// then climb, for so many moves per domain.
const CANDIDATES: usize = 200;
const NEAR_BEST: usize = 5;
const CLIMBERS: usize = 3;
const MOVES_PER_DOMAIN: usize = 20;
const MOST_MOVES: usize = 400;

pub(super) fn choose(
    cube: &Cube,
    evidence: &Evidence<'_>,
    dice: &mut Dice,
    is_new: &dyn Fn(&[f64]) -> bool,
) -> Option<Row> {
    let merits = merits(&evidence.ended, dice);
    let mut order: Vec<usize> = (0..merits.len()).collect();
    order.sort_by(|&a, &b| merits[b].total_cmp(&merits[a]));
    if order.len() > MOST_RESULTS {
        order[MOST_RESULTS / 2..].sort_unstable();
        order.truncate(MOST_RESULTS);
    }
    let rows: Vec<&[f64]> = order.iter().map(|&index| evidence.ended[index].row).collect();
    let targets = standardised(order.iter().map(|&index| merits[index]).collect())?;

    let mut process = Process::fit(cube, &rows, &targets);
    let running = &evidence.running[..evidence.running.len().min(MOST_RUNNING)];
    let to_beat = rows.iter().chain(running).map(|row| process.predict(row).0).fold(f64::MIN, f64::max);
    running.iter().for_each(|row| process.assume(row));
    let worth = |row: &[f64]| {
        let (mean, deviation) = process.predict(row);
        ln_expected_improvement(mean - to_beat, deviation)
    };
    maximise(cube, &process, &rows, &worth, dice, is_new)
}

/// The untried row of greatest `worth` that a short search finds. `rows` starts with the best results.
fn maximise(
    cube: &Cube,
    process: &Process<'_>,
    rows: &[&[f64]],
    worth: &dyn Fn(&[f64]) -> f64,
    dice: &mut Dice,
    is_new: &dyn Fn(&[f64]) -> bool,
) -> Option<Row> {
    let mut starts: Vec<(f64, Row)> = Vec::new();
    for at in 0..CANDIDATES {
        let row = if at % 2 == 0 {
            cube.random(dice)
        } else {
            let (centre, reach) = (rows[dice.below(rows.len().min(NEAR_BEST))], libm::pow(0.02, dice.unit()));
            nudge(cube, process, centre, 0.5 * reach, dice)
        };
        if is_new(&row) {
            starts.push((worth(&row), row));
        }
    }
    starts.sort_by(|a, b| b.0.total_cmp(&a.0));
    starts.truncate(CLIMBERS);
    for (best, row) in &mut starts {
        let mut reach: f64 = 0.1;
        for _ in 0..(MOVES_PER_DOMAIN * (cube.axes.len() + 1)).min(MOST_MOVES) {
            let moved = nudge(cube, process, row, reach, dice);
            let value = worth(&moved);
            if value > *best && is_new(&moved) {
                (*best, *row) = (value, moved);
                reach = (reach * 1.5).min(0.5);
            } else {
                reach *= 0.92;
            }
        }
    }
    starts.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, row)| row)
}

/// One number per result, higher is better. Several objectives are weighed anew for each suggestion (ParEGO).
fn merits(ended: &[Outcome<'_>], dice: &mut Dice) -> Vec<f64> {
    let columns: Vec<Vec<f64>> =
        (0..ended[0].scores.len()).map(|objective| shortfalls(ended, objective)).collect();
    let weights: Vec<f64> = columns.iter().map(|_| -libm::log(dice.unit())).collect();
    let merit = |index: usize| {
        let weighed = columns.iter().zip(&weights).map(|(column, weight)| column[index] * weight);
        -(weighed.clone().fold(0.0, f64::max) + 0.05 * weighed.sum::<f64>())
    };
    (0..ended.len()).map(merit).collect()
}

/// How far each result is behind the best, from 0 to 1. The scale is logarithmic beyond a typical distance, so
/// that a few diverged trials do not flatten the rest. A failure is as far behind as the worst.
fn shortfalls(ended: &[Outcome<'_>], objective: usize) -> Vec<f64> {
    // Halved, so that differences cannot overflow.
    let scores = || ended.iter().map(|outcome| outcome.scores[objective] / 2.0);
    let best = scores().fold(f64::MIN, f64::max);
    let mut behind: Vec<f64> =
        scores().map(|score| best - score).filter(|gap| gap.is_finite() && *gap > 0.0).collect();
    behind.sort_by(f64::total_cmp);
    let Some(worst) = behind.last() else {
        return ended.iter().map(|outcome| f64::from(outcome.failed())).collect();
    };
    let typical = behind[behind.len() / 2];
    let warped = |gap: f64| libm::log1p((gap.min(*worst) / typical).min(FURTHEST_BEHIND) / 2.0);
    scores().map(|score| warped(best - score) / warped(*worst)).collect()
}

/// Scaled to unit deviation, with zero where unexplored ground is expected to score. `None` if all are equal.
fn standardised(merits: Vec<f64>) -> Option<Vec<f64>> {
    let count = merits.len() as f64;
    let mean = merits.iter().sum::<f64>() / count;
    let deviation = (merits.iter().map(|merit| (merit - mean) * (merit - mean)).sum::<f64>() / count).sqrt();
    (deviation > 1e-14).then(|| merits.iter().map(|merit| (merit - mean) / deviation + PESSIMISM).collect())
}

/// `centre` with some of its domains moved, each by about `reach` of its length scale.
fn nudge(cube: &Cube, process: &Process<'_>, centre: &[f64], reach: f64, dice: &mut Dice) -> Row {
    let active: Vec<usize> = (0..centre.len()).filter(|&dim| !centre[dim].is_nan()).collect();
    let surely = active[dice.below(active.len())];
    let share = dice.unit();
    cube.compose(dice, |dim, dice| {
        let axis = &cube.axes[dim];
        match axis.scale {
            Scale::Options(_) if dim == surely => f64::NAN,
            Scale::Ordered(_) if dim == surely || dice.unit() < share => {
                let least = if dim == surely { axis.cell(centre[dim]) } else { 0.0 };
                centre[dim] + (reach * process.length(dim).min(1.0)).max(least) * dice.normal()
            }
            _ => centre[dim],
        }
    })
}

/// In logarithms, so that it still ranks candidates where the improvement itself underflows.
fn ln_expected_improvement(lead: f64, deviation: f64) -> f64 {
    let z = lead / deviation;
    libm::log(deviation)
        + if z > -20.0 {
            libm::log(normal::density(z) + z * normal::cdf(z))
        } else {
            -0.5 * z * z - libm::log(z * z * std::f64::consts::TAU.sqrt())
        }
}
