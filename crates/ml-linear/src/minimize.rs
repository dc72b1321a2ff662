//! Limited-memory BFGS: plain, by orthants for an L1 penalty (OWL-QN), or projected on bounds.
//!
//! The first two search along a line and stop by the same rules as Spark's, so `maxIter` and `tol` mean the same.

use std::collections::VecDeque;

use firesteel_ml::prelude::*;

const REMEMBERED_STEPS: usize = 10;
const REMEMBERED_VALUES: usize = 20;
const DECREASE: f64 = 1e-4;
const CURVATURE: f64 = 0.9;

pub(crate) enum Constraint {
    None,
    /// The L1 penalty on each variable.
    Sparse(Vec<f64>),
    /// The least and the most of each.
    Bounds(Vec<(f64, f64)>),
}

/// Gives the value and the gradient.
pub(crate) type Function<'a> = &'a mut dyn FnMut(&[f64]) -> Result<(f64, Vec<f64>)>;

#[derive(Clone)]
struct Point {
    at: Vec<f64>,
    /// With the L1 penalty.
    value: f64,
    /// Of the smooth part.
    gradient: Vec<f64>,
    /// The gradient as the constraint lets it be followed.
    descent: Vec<f64>,
}

/// A point on the line that is searched.
#[derive(Clone)]
struct Trial {
    step: f64,
    slope: f64,
    point: Point,
}

struct Search<'a> {
    function: Function<'a>,
    constraint: &'a Constraint,
    /// Each step and the change in the gradient over it, the newest first.
    memory: VecDeque<[Vec<f64>; 2]>,
}

fn norm(vector: &[f64]) -> f64 {
    dot(vector, vector).sqrt()
}

fn sign(value: f64) -> f64 {
    if value == 0.0 { 0.0 } else { value.signum() }
}

/// The minimum, and the value at the start and after each iteration.
pub(crate) fn minimize(
    function: Function,
    constraint: &Constraint,
    start: Vec<f64>,
    params: &Params,
) -> Result<(Vec<f64>, Vec<f64>)> {
    let (iterations, tolerance) = (params.count("maxIter")?, params.number("tol")?);
    let mut search = Search { function, constraint, memory: VecDeque::new() };
    let mut point = search.evaluate(start)?;
    let (mut history, mut has_failed) = (vec![point.value], false);
    if !point.value.is_finite() {
        return Err(bad_input!("The loss is {} at the start. Some feature or label is too large.", point.value));
    }
    while history.len() <= iterations && norm(&point.descent) > (tolerance * point.value.abs()).max(1e-8) {
        let Some(next) = search.step_from(&point, history.len() == 1)? else {
            search.memory.clear();
            if std::mem::replace(&mut has_failed, true) {
                break;
            }
            continue;
        };
        let difference = |new: &[f64], old: &[f64]| new.iter().zip(old).map(|(new, old)| new - old).collect();
        search.memory.push_front([difference(&next.at, &point.at), difference(&next.gradient, &point.gradient)]);
        search.memory.truncate(REMEMBERED_STEPS);
        point = next;
        history.push(point.value);
        let highest = history[1..].iter().rev().take(REMEMBERED_VALUES).copied().fold(f64::MIN, f64::max);
        if history.len() > 2 && highest - point.value <= tolerance * history[0].abs() {
            break;
        }
    }
    Ok((point.at, history))
}

#[derive(Clone, Copy)]
pub(crate) enum Descent {
    Steady,
    /// The step shrinks with the root of the round's number.
    Falling,
    AdamW,
}

/// Gradient descent with an L2 penalty. It gives what [`minimize`] does.
pub(crate) fn descend(
    function: Function,
    mut at: Vec<f64>,
    descent: Descent,
    params: &Params,
) -> Result<(Vec<f64>, Vec<f64>)> {
    const MEMORY: [f64; 2] = [0.9, 0.999];
    let (step, penalty) = (params.number("stepSize")?, params.optional("regParam")?.unwrap_or(0.0));
    let (mut moments, mut history) = (vec![[0.0; 2]; at.len()], Vec::new());
    for round in 1..=params.get::<i32>("maxIter")? {
        let ((loss, gradient), mut moved) = (function(&at)?, 0.0);
        history.push(loss + 0.5 * penalty * dot(&at, &at));
        let [mean_share, square_share] = MEMORY.map(|memory| 1.0 - memory.powi(round));
        for (at, slope, [mean, square]) in izip!(&mut at, gradient, &mut moments) {
            *mean = MEMORY[0] * *mean + (1.0 - MEMORY[0]) * slope;
            *square = MEMORY[1] * *square + (1.0 - MEMORY[1]) * slope * slope;
            let change = match descent {
                Descent::AdamW => {
                    step * (*mean / mean_share) / ((*square / square_share).sqrt() + 1e-8) + penalty * *at
                }
                Descent::Steady => step * (slope + penalty * *at),
                Descent::Falling => step / f64::from(round).sqrt() * (slope + penalty * *at),
            };
            (*at, moved) = (*at - change, moved + change * change);
        }
        if round > 1 && moved.sqrt() < params.number("tol")? * norm(&at).max(1.0) {
            break;
        }
    }
    Ok((at, history))
}

impl Search<'_> {
    fn evaluate(&mut self, mut at: Vec<f64>) -> Result<Point> {
        if let Constraint::Bounds(bounds) = self.constraint {
            at.iter_mut().zip(bounds).for_each(|(at, (least, most))| *at = at.max(*least).min(*most));
        }
        let (mut value, gradient) = (self.function)(&at)?;
        let descent = match self.constraint {
            Constraint::None => gradient.clone(),
            Constraint::Sparse(penalties) => {
                value += at.iter().zip(penalties).map(|(at, penalty)| at.abs() * penalty).sum::<f64>();
                let adjusted = |(at, slope, penalty): (&f64, &f64, &f64)| match *at == 0.0 {
                    true => slope - slope.clamp(-penalty, *penalty),
                    false => slope + at.signum() * penalty,
                };
                izip!(&at, &gradient, penalties).map(adjusted).collect()
            }
            Constraint::Bounds(bounds) => {
                let is_held =
                    |at: f64, slope: f64, (least, most): (f64, f64)| if slope > 0.0 { at <= least } else { at >= most };
                izip!(&at, &gradient, bounds)
                    .map(|(at, slope, ends)| if is_held(*at, *slope, *ends) { 0.0 } else { *slope })
                    .collect()
            }
        };
        Ok(Point { at, value, gradient, descent })
    }

    /// The two-loop recursion. Under bounds it leaves out the variables that are held.
    fn direction(&self, from: &Point) -> Vec<f64> {
        let free = |vector: &Vec<f64>| {
            izip!(vector, &from.descent).map(|(it, slope)| if *slope == 0.0 { 0.0 } else { *it }).collect()
        };
        let masked: Option<VecDeque<[Vec<f64>; 2]>> = matches!(self.constraint, Constraint::Bounds(_))
            .then(|| self.memory.iter().map(|pair| pair.each_ref().map(free)).collect());
        let pairs =
            masked.as_ref().unwrap_or(&self.memory).iter().map(|[step, change]| (step, change, dot(step, change)));
        let pairs = pairs.filter(|(.., curvature)| *curvature > 0.0).collect_vec();
        let (mut direction, mut factors) = (from.descent.iter().map(|slope| -slope).collect_vec(), Vec::new());
        for (step, change, curvature) in &pairs {
            let factor = dot(step, &direction) / curvature;
            add_scaled(&mut direction, -factor, change);
            factors.push(factor);
        }
        let scale = pairs.first().map_or(1.0, |(_, change, curvature)| curvature / dot(change, change));
        direction.iter_mut().for_each(|part| *part *= scale);
        for ((step, change, curvature), factor) in pairs.iter().zip(factors).rev() {
            let back = dot(change, &direction) / curvature;
            add_scaled(&mut direction, factor - back, step);
        }
        if let Constraint::Sparse(_) = self.constraint {
            direction
                .iter_mut()
                .zip(&from.descent)
                .filter(|(part, slope)| **part * *slope >= 0.0)
                .for_each(|(part, _)| *part = 0.0);
        }
        direction
    }

    fn attempt(&mut self, from: &Point, direction: &[f64], step: f64) -> Result<Trial> {
        let mut at = from.at.clone();
        add_scaled(&mut at, step, direction);
        if let Constraint::Sparse(_) = self.constraint {
            for (new, old, slope) in izip!(&mut at, &from.at, &from.descent) {
                *new = if sign(*new) == sign(if *old == 0.0 { -slope } else { *old }) { *new } else { 0.0 };
            }
        }
        let point = self.evaluate(at)?;
        Ok(Trial { step, slope: dot(&point.descent, direction), point })
    }

    /// Nothing if no step helps.
    fn step_from(&mut self, from: &Point, is_first: bool) -> Result<Option<Point>> {
        let direction = self.direction(from);
        let origin = Trial { step: 0.0, slope: dot(&from.descent, &direction), point: from.clone() };
        let found = match self.constraint {
            _ if origin.slope >= 0.0 => None,
            Constraint::None => {
                self.bracket(origin, &direction, if is_first { 1.0 / norm(&direction) } else { 1.0 })?
            }
            _ if is_first => self.backtrack(&origin, &direction, 0.5 / norm(&from.gradient), 0.1)?,
            _ => self.backtrack(&origin, &direction, 1.0, 0.5)?,
        };
        Ok(found.map(|trial| trial.point))
    }

    fn backtrack(&mut self, origin: &Trial, direction: &[f64], mut step: f64, shrink: f64) -> Result<Option<Trial>> {
        let (is_bounded, mut best) = (matches!(self.constraint, Constraint::Bounds(_)), None::<Trial>);
        for _ in 0..=20 {
            let trial = self.attempt(&origin.point, direction, step)?;
            step *= match trial.slope / origin.slope {
                _ if !trial.has_fallen(origin) => shrink,
                _ if is_bounded => return Ok(Some(trial)),
                steepness if steepness > CURVATURE => 2.1,
                steepness if steepness < -CURVATURE => shrink,
                _ => return Ok(Some(trial)),
            };
            if trial.point.value < best.as_ref().unwrap_or(origin).point.value {
                best = Some(trial);
            }
        }
        Ok(best)
    }

    /// Finds a step that meets the strong Wolfe conditions, as Nocedal and Wright do.
    fn bracket(&mut self, origin: Trial, direction: &[f64], mut step: f64) -> Result<Option<Trial>> {
        let (mut low, mut high) = (origin.clone(), None::<Trial>);
        for _ in 0..25 {
            let trial =
                self.attempt(&origin.point, direction, high.as_ref().map_or(step, |high| low.step_towards(high)))?;
            if !trial.point.value.is_finite() {
                (step, high) = (f64::midpoint(low.step, trial.step), None);
            } else if !trial.has_fallen(&origin) || trial.point.value >= low.point.value {
                high = Some(trial);
            } else if trial.slope.abs() <= CURVATURE * origin.slope.abs() {
                return Ok(Some(trial));
            } else if trial.slope * high.as_ref().map_or(1.0, |high| high.step - low.step) >= 0.0 {
                high = Some(std::mem::replace(&mut low, trial));
            } else {
                (step, low) = (1.5 * trial.step, trial);
            }
        }
        Ok((low.step > 0.0).then_some(low))
    }
}

impl Trial {
    fn has_fallen(&self, origin: &Self) -> bool {
        self.point.value <= origin.point.value + DECREASE * self.step * origin.slope
            && self.point.value < origin.point.value
    }

    /// The minimum of the cubic through both, kept away from them.
    fn step_towards(&self, other: &Self) -> f64 {
        let (left, right) = if self.step < other.step { (self, other) } else { (other, self) };
        let width = right.step - left.step;
        let mean = left.slope + right.slope - 3.0 * (right.point.value - left.point.value) / width;
        let root = (mean * mean - left.slope * right.slope).sqrt();
        let share = (right.slope + root - mean) / (right.slope - left.slope + 2.0 * root);
        right.step - width * if share.is_nan() { 0.5 } else { share.clamp(0.1, 0.9) }
    }
}
