//! Ramps the shed ratio to find the knee past which shedding buys little latency, and then steps it back and
//! forth to time the queue's decay. `docs/guides/calibration.md` explains it for operators.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use crate::Totals;

const RATIO_STEP: f64 = 0.05;
/// The share of each step that is left out while the queue settles.
const SETTLING: f64 = 1.0 / 3.0;
const MIN_ANSWERS: f64 = 50.0;
/// Latency is flat once this many steps in a row lie within this share of each other.
const FLAT_STEPS: usize = 3;
const FLAT_WITHIN: f64 = 0.06;
/// With a smaller fall in latency there is no knee. At the knee, this share of the fall is still to come.
const MIN_FALL: f64 = 0.15;
const LEFT_AT_KNEE: f64 = 1.0 / 3.0;
/// Traffic has moved once it is this far from its first rate, and this many deviations past chance.
const TRAFFIC_WITHIN: f64 = 0.2;
const SIGMAS: f64 = 4.0;
const DECAYS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub ratio: f64,
    /// Served a second.
    pub rate: f64,
    /// Means, in seconds: queueing included, and in the service.
    pub latency: f64,
    pub busy: f64,
    /// The geometric mean of the time in the service.
    pub typical: f64,
    backlog: f64,
    overloaded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Knee {
    pub ratio: f64,
    pub rate: f64,
    pub concurrency: f64,
    /// The first and the last steps of the ramp.
    pub unshed: Point,
    pub relieved: Point,
    /// The seconds in which the queue covers 63% of its fall.
    pub tau: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    TooLittleTraffic,
    TrafficRose,
    TrafficFell,
    WouldHitCritical { ratio: f64 },
    Flat,
    StillFalling { ratio: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Shed(f64),
    Done(Result<Knee, Stop>),
}

#[derive(Debug)]
pub struct Calibration {
    dwell: f64,
    most: f64,
    ratio: f64,
    /// The readings since the ratio last changed, and those of about the last second.
    step: Vec<Totals>,
    lately: VecDeque<Totals>,
    first_rate: Option<f64>,
    pub points: Vec<Point>,
    /// Once the ramp is over: for each decay, the seconds it took.
    decays: Option<Vec<f64>>,
}

impl Calibration {
    /// Each ratio is held for `dwell`, up to `most`.
    pub fn new(dwell: Duration, most: f64) -> Self {
        let (step, lately, first_rate, points, decays) = Default::default();
        Self { dwell: dwell.as_secs_f64(), most, ratio: 0.0, step, lately, first_rate, points, decays }
    }

    /// Takes a reading, many times in each step.
    pub fn step(&mut self, totals: Totals) -> Next {
        self.advance(totals).transpose().map_or(Next::Shed(self.ratio), Next::Done)
    }

    fn advance(&mut self, now: Totals) -> Result<Option<Knee>, Stop> {
        self.step.push(now);
        self.watch_traffic(now)?;
        let first = self.step[0];
        if now.seconds - first.seconds < self.dwell / if self.decays.is_some() { 2.0 } else { 1.0 } {
            return Ok(None);
        }
        if *self.first_rate.get_or_insert(rate(&first, &now)) * (1.0 - TRAFFIC_WITHIN)
            > rate(&first, &now) + chance(&first, &now)
        {
            return Err(Stop::TrafficFell);
        }
        let step = std::mem::replace(&mut self.step, vec![now]);
        if self.decays.is_some() {
            Ok(self.end_half_cycle(&step))
        } else {
            self.end_step(&step).map(|()| None)
        }
    }

    fn watch_traffic(&mut self, now: Totals) -> Result<(), Stop> {
        self.lately.push_back(now);
        while self.lately.get(1).is_some_and(|second| now.seconds - second.seconds >= 1.0) {
            self.lately.pop_front();
        }
        let Some(usual) = self.first_rate else { return Ok(()) };
        for since in [&self.lately[0], &self.step[0]].into_iter().filter(|since| since.seconds < now.seconds)
        {
            if rate(since, &now) - chance(since, &now) > usual * (1.0 + TRAFFIC_WITHIN) {
                return Err(Stop::TrafficRose);
            }
        }
        Ok(())
    }

    fn end_step(&mut self, step: &[Totals]) -> Result<(), Stop> {
        let settled = &step[(SETTLING * step.len() as f64) as usize..];
        let (from, to) = (settled[0], settled[settled.len() - 1]);
        let served = Some(to.served - from.served)
            .filter(|&served| served >= MIN_ANSWERS)
            .ok_or(Stop::TooLittleTraffic)?;
        self.points.push(Point {
            ratio: self.ratio,
            rate: served / (to.seconds - from.seconds),
            latency: (to.latency - from.latency) / served,
            busy: (to.busy - from.busy) / served,
            typical: ((to.log_busy - from.log_busy) / served).exp(),
            backlog: settled.iter().map(|totals| totals.backlog).sum::<f64>() / settled.len() as f64,
            overloaded: settled.iter().any(|totals| totals.overloaded),
        });
        let next = self.points.len() as f64 * RATIO_STEP;
        let critical = to.offered[0] / to.offered.iter().sum::<f64>();
        match self.flat_latency() {
            Some(floor) if floor > (1.0 - MIN_FALL) * self.points[0].latency => return Err(Stop::Flat),
            Some(_) => (self.ratio, self.decays) = (0.0, Some(Vec::new())),
            None if next > self.most + 1e-9 => return Err(Stop::StillFalling { ratio: self.ratio }),
            None if next > 1.0 - critical => return Err(Stop::WouldHitCritical { ratio: next }),
            None => self.ratio = next,
        }
        Ok(())
    }

    /// While the gate refuses by itself, latency is flat only because the ratio has not caught up with it.
    fn flat_latency(&self) -> Option<f64> {
        let last = self
            .points
            .last_chunk::<FLAT_STEPS>()
            .filter(|last| last.iter().all(|point| !point.overloaded))?;
        let mean = last.iter().map(|point| point.latency).sum::<f64>() / FLAT_STEPS as f64;
        (last[0].latency - last[FLAT_STEPS - 1].latency < FLAT_WITHIN * mean).then_some(mean)
    }

    fn end_half_cycle(&mut self, step: &[Totals]) -> Option<Knee> {
        let (unshed, relieved) = (self.points[0], *self.points.last()?);
        let (decays, was_shedding) = (self.decays.as_mut()?, self.ratio > 0.0);
        self.ratio = if was_shedding { 0.0 } else { relieved.ratio };
        if was_shedding {
            let level = relieved.backlog
                + (step[0].backlog.max(unshed.backlog) - relieved.backlog) / std::f64::consts::E;
            let reached = step[1..].iter().find(|totals| totals.backlog <= level).or(step.last())?;
            decays.push(reached.seconds - step[0].seconds);
        }
        let tau = (decays.len() == DECAYS).then(|| decays.iter().sum::<f64>() / DECAYS as f64)?;

        let floor = self.flat_latency()?;
        let level = floor + LEFT_AT_KNEE * (unshed.latency - floor);
        let [above, below] = self.points.array_windows().rfind(|[above, _]| above.latency > level)?;
        let part = ((above.latency - level) / (above.latency - below.latency)).clamp(0.0, 1.0);
        let between = |of: fn(&Point) -> f64| of(above) + part * (of(below) - of(above));
        let (ratio, rate) = (between(|point| point.ratio), between(|point| point.rate));
        Some(Knee { ratio, rate, concurrency: rate * relieved.busy, unshed, relieved, tau })
    }
}

fn rate(from: &Totals, to: &Totals) -> f64 {
    (to.offered.iter().sum::<f64>() - from.offered.iter().sum::<f64>()) / (to.seconds - from.seconds)
}

/// How far chance alone may move such a rate.
fn chance(from: &Totals, to: &Totals) -> f64 {
    SIGMAS * (rate(from, to) / (to.seconds - from.seconds)).sqrt()
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLittleTraffic => {
                write!(f, "under {MIN_ANSWERS} requests were served in a step: give a longer --step")
            }
            Self::TrafficRose => f.write_str("traffic rose, so it stopped"),
            Self::TrafficFell => f.write_str("traffic fell, so the steps cannot be compared"),
            Self::WouldHitCritical { ratio } => {
                write!(
                    f,
                    "shedding {:.0}% would hit critical or protected requests, so it stopped",
                    100.0 * ratio
                )
            }
            Self::Flat => f.write_str("there is no knee: at this load, shedding buys no latency"),
            Self::StillFalling { ratio } => {
                write!(f, "there is no knee up to {:.0}%: latency has not levelled off", 100.0 * ratio)
            }
        }
    }
}

impl std::error::Error for Stop {}
