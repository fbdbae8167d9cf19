//! A step length that meets the strong Wolfe conditions, with PyTorch's constants and safeguards.

use super::lbfgs::Point;

const SUFFICIENT_DECREASE: f64 = 1e-4;
const SUFFICIENT_FLATNESS: f64 = 0.9;

/// What was found at some length along the direction.
#[derive(Clone)]
pub(super) struct Trial {
    pub length: f64,
    pub slope: f64,
    pub point: Point,
}

/// Searches from the guess `length`, with up to `retries` further evaluations, until the interval
/// is narrower than `resolution`. Returns the best trial and the number of evaluations.
pub(super) fn strong_wolfe<E>(
    origin: Trial,
    length: f64,
    resolution: f64,
    retries: usize,
    evaluate: &mut dyn FnMut(f64) -> Result<Trial, E>,
) -> Result<(Trial, usize), E> {
    let too_high = |trial: &Trial| {
        trial.point.loss > origin.point.loss + SUFFICIENT_DECREASE * trial.length * origin.slope
    };
    let flat = |trial: &Trial| trial.slope.abs() <= -SUFFICIENT_FLATNESS * origin.slope;

    // Go further until a minimum lies between two trials.
    let (mut near, mut far, mut retried) = (origin.clone(), evaluate(length)?, 0);
    loop {
        if retried == retries {
            near = origin.clone();
            break;
        }
        if too_high(&far) || (retried > 1 && far.point.loss >= near.point.loss) {
            break;
        }
        if flat(&far) {
            return Ok((far, retried + 1));
        }
        if far.slope >= 0.0 {
            break;
        }
        let least = far.length + 0.01 * (far.length - near.length);
        let further = evaluate(cubic_minimum(&near, &far, least, 10.0 * far.length))?;
        near = std::mem::replace(&mut far, further);
        retried += 1;
    }

    // Narrow the interval, keeping the lowest trial at one end.
    let (mut low, mut high) = by_loss(near, far);
    let mut crowded_an_end = false;
    while retried < retries && (high.length - low.length).abs() >= resolution {
        let (start, end) = (low.length.min(high.length), low.length.max(high.length));
        let mut length = cubic_minimum(&low, &high, start, end);
        let margin = 0.1 * (end - start);
        let crowds = length < start + margin || length > end - margin;
        let push_inwards = crowds && (crowded_an_end || length <= start || length >= end);
        if push_inwards {
            length = length.max(start + margin).min(end - margin);
        }
        crowded_an_end = crowds && !push_inwards;

        let trial = evaluate(length)?;
        retried += 1;
        if too_high(&trial) || trial.point.loss >= low.point.loss {
            (low, high) = by_loss(low, trial);
        } else if flat(&trial) {
            return Ok((trial, retried + 1));
        } else if trial.slope * (high.length - low.length) >= 0.0 {
            high = std::mem::replace(&mut low, trial);
        } else {
            low = trial;
        }
    }
    Ok((low, retried + 1))
}

fn by_loss(a: Trial, b: Trial) -> (Trial, Trial) {
    if b.point.loss < a.point.loss {
        (b, a)
    } else {
        (a, b)
    }
}

/// Where the cubic through two trials is lowest, kept from `least` to `most`.
fn cubic_minimum(a: &Trial, b: &Trial, least: f64, most: f64) -> f64 {
    let span = b.length - a.length;
    let bend = a.slope + b.slope - 3.0 * (b.point.loss - a.point.loss) / span;
    let root = (bend * bend - a.slope * b.slope).sqrt().copysign(span);
    if root.is_nan() {
        return least.midpoint(most);
    }
    let minimum = b.length - span * (b.slope + root - bend) / (b.slope - a.slope + 2.0 * root);
    minimum.max(least).min(most)
}
