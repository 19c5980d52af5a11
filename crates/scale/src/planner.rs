//! Chooses the fleet's size: the larger of what the forecast and the present call for.

use std::collections::VecDeque;
use std::time::Duration;

use alse_control::Ewma;
use alse_forecast::{Forecast, Forecaster};
use jiff::Timestamp;

use crate::miss_price::MissPrice;
use crate::model::FleetModel;
use crate::outlook::Outlook;
use crate::settings::{MINUTE, Reading, known};
use crate::steadier::Steadier;
use crate::{Decision, Reason, Sample, Settings};

/// After a start the fleet does not shrink for this long, or two start-up times; after a gap, for this long.
const FIRST_WINDOW: Duration = Duration::from_mins(15);
const AFTER_GAP: Duration = Duration::from_mins(3);
const LONGEST_TICK: Duration = Duration::from_mins(15);
/// Unmarked retries inflate refused demand, so it earns at most this growth in one start-up time.
const MOST_GROWTH: u32 = 4;
/// The forecast earns no more than this times the highest demand of about the last week.
const OVER_RECORD: f64 = 1.2;
const RECORD_KEPT_A_MINUTE: f64 = 0.99995;
/// The forecast grows the fleet only if that is worth this share of it.
const WORTH_GROWING: f64 = 0.05;
/// Forecasts are unsettled after demand jumps by this factor, so while it stays up, for this
/// many start-up times, nothing shrinks.
const SURGE: f64 = 1.25;
const SURGE_STARTUPS: u32 = 3;
/// Counts as no bound when saying how many replicas are wanted.
const COUNTLESS: u32 = 1_000_000;

#[derive(Debug)]
pub struct Planner {
    settings: Settings,
    forecaster: Forecaster,
    model: FleetModel,
    price: MissPrice,
    steadier: Steadier,
    usual_fleet: Ewma,
    record_demand: f64,
    /// Decisions over the last two start-up times, and the first sample's time.
    decided: VecDeque<(Timestamp, u32)>,
    started: Option<Timestamp>,
    last_gap: Option<Timestamp>,
    /// The start and the demand of a surprise that is still going on.
    surge: Option<(Timestamp, f64)>,
    forecast: Option<Forecast>,
}

impl Planner {
    pub fn new(settings: Settings) -> Self {
        Self {
            forecaster: Forecaster::new(settings.forecast()),
            model: FleetModel::default(),
            price: MissPrice::new(settings.qos),
            steadier: Steadier::new(),
            usual_fleet: Ewma::new(Duration::from_hours(24)),
            record_demand: 0.0,
            decided: VecDeque::new(),
            started: None,
            last_gap: None,
            surge: None,
            forecast: None,
            settings,
        }
    }

    /// Samples must come in order of time, about a minute apart.
    pub fn decide(&mut self, sample: &Sample) -> Decision {
        let now = sample.time;
        let dt = self.decided.back().map_or(MINUTE, |&(then, _)| since(now, then).min(LONGEST_TICK));
        let fleet = sample.ready.map(|ready| ready.saturating_add(sample.starting.unwrap_or(0)));
        if self.started.is_none() && fleet.is_some() {
            self.started = Some(now);
            self.decided.clear();
        }
        let current = self.decided.back().map(|&(_, size)| size).or(fleet).unwrap_or(self.settings.min);

        let reading = sample.reading(self.settings.target);
        let forecast = self.learn(sample, reading, dt, current);
        self.forecast = forecast;
        let (wanted, reason) = self.plan(sample, reading, forecast, dt, current);
        let decision = match wanted {
            _ if wanted > self.settings.max => {
                Decision { replicas: self.settings.max, reason: Reason::AtMaximum { wanted } }
            }
            _ if wanted < self.settings.min => {
                Decision { replicas: self.settings.min, reason: Reason::AtMinimum }
            }
            replicas => Decision { replicas, reason },
        };

        let window = 2 * self.settings.startup + AFTER_GAP;
        while self.decided.len() > 1
            && self.decided.pop_front_if(|(then, _)| since(now, *then) > window).is_some()
        {}
        self.decided.push_back((now, decision.replicas));
        decision
    }

    /// The peak that the last decision expected.
    pub fn expected_peak(&self) -> Option<f64> {
        self.forecast.map(|forecast| forecast.value)
    }

    /// Whether the fleet has never been seen to fail, so that it may carry more than is assumed.
    pub fn is_capacity_a_lower_bound(&self) -> bool {
        self.model.is_lower_bound()
    }

    fn learn(
        &mut self,
        sample: &Sample,
        reading: Option<Reading>,
        dt: Duration,
        current: u32,
    ) -> Option<Forecast> {
        if reading.is_none() {
            self.last_gap = Some(sample.time);
        }
        // Neither bound is the price's doing, so time spent against one must not wind it up.
        if let Some(missed) = reading.and_then(|reading| self.model.learn(reading, dt))
            && if missed { current < self.settings.max } else { current > self.settings.min }
        {
            self.price.record(dt, missed);
        }
        self.usual_fleet.update(dt, current.into());
        let demand = known(sample.offered).filter(|_| sample.ready != Some(0));
        self.record_demand = demand
            .unwrap_or(0.0)
            .max(self.record_demand * RECORD_KEPT_A_MINUTE.powf(dt.div_duration_f64(MINUTE)));
        self.forecaster.observe(sample.time, demand)
    }

    fn plan(
        &mut self,
        sample: &Sample,
        reading: Option<Reading>,
        forecast: Option<Forecast>,
        dt: Duration,
        current: u32,
    ) -> (u32, Reason) {
        let needed = self.needed_now(sample, reading);
        let outlook = self.model.curve.as_ref().zip(forecast).map(|(curve, forecast)| Outlook {
            forecaster: &self.forecaster,
            forecast,
            curve,
            price: self.price.in_replicas(self.usual_fleet.value().unwrap_or(1.0).max(1.0)),
            ceiling: OVER_RECORD * self.record_demand,
        });
        let least = needed.map_or(0, |(replicas, _)| replicas);
        let best = outlook.as_ref().map_or(current, |outlook| outlook.best(self.settings.max));
        let saving =
            outlook.as_ref().map_or(0.0, |outlook| outlook.cost(current) - outlook.cost(best.max(least)));
        let (wanted, reason) = match (needed, &outlook) {
            (Some(needed), _) if least > best => needed,
            (_, Some(outlook)) => (best, outlook.reason(best)),
            (_, None) => (current, if reading.is_some() { Reason::JustStarted } else { Reason::Gap }),
        };

        let covers_forecast =
            outlook.is_none_or(|outlook| outlook.curve.capacity(current) >= outlook.forecast.value);

        self.follow_surge(sample, f64::from(least) > SURGE * f64::from(current));
        let hold = self.reason_not_to_shrink(sample.time);
        if wanted >= current || hold.is_some() {
            self.steadier = Steadier::new();
        }
        if wanted <= current {
            return match hold {
                Some(Reason::ReplicasDoNotHelp) => (current, Reason::ReplicasDoNotHelp),
                _ if wanted == current => (current, reason),
                Some(hold) => (current, hold),
                None => match self.steadier.shrink(dt, current, wanted, saving) {
                    replicas if replicas == wanted || current <= self.settings.min => (wanted, reason),
                    replicas => (replicas, Reason::NotWorthChanging { wanted }),
                },
            };
        }
        let most = reading
            .filter(|reading| reading.shed > 0.0)
            .map(|reading| current.max(reading.ready.saturating_mul(MOST_GROWTH)));
        match most {
            Some(most) if wanted > most => (most, Reason::GrowthCapped),
            _ if least <= current && covers_forecast && saving < WORTH_GROWING * f64::from(current) => {
                (current, Reason::NotWorthChanging { wanted })
            }
            _ => (wanted, reason),
        }
    }

    fn follow_surge(&mut self, sample: &Sample, is_new: bool) {
        let Some(offered) = known(sample.offered) else { return };
        let lasts = |&(start, level): &(Timestamp, f64)| {
            since(sample.time, start) < SURGE_STARTUPS * self.settings.startup && SURGE * offered > level
        };
        self.surge = is_new.then_some((sample.time, offered)).or(self.surge.filter(lasts));
    }

    /// The reactive need. Growth is reckoned from ready replicas, so those already starting count towards it.
    fn needed_now(&self, sample: &Sample, reading: Option<Reading>) -> Option<(u32, Reason)> {
        let offered = known(sample.offered).filter(|_| self.settings.reactive);
        let for_demand = offered.and_then(|offered| {
            let by_model = self.model.curve.as_ref().map(|curve| curve.replicas_for(offered, COUNTLESS));
            // While a shedder holds latency, what it lets through is the fleet's capacity.
            let by_shedding =
                reading.filter(|reading| reading.shed > 0.0 && self.model.curve.is_none()).map(|reading| {
                    (f64::from(reading.ready) * offered / (offered - reading.shed))
                        .ceil()
                        .min(COUNTLESS.into()) as u32
                });
            Some((by_model.or(by_shedding)?, Reason::Demand { offered }))
        });
        let incident =
            self.model.incident.as_ref().filter(|incident| self.settings.fallback && !incident.is_hopeless);
        let for_latency = incident.filter(|incident| incident.is_lasting()).and(reading).map(|reading| {
            let by_shedding = (reading.offered / (reading.offered - reading.shed)).min(MOST_GROWTH.into());
            let overload = self.model.overload_explaining(&reading).max(by_shedding);
            ((f64::from(reading.ready) * overload).ceil() as u32, Reason::Latency)
        });
        let for_unready = self.due_to_be_ready(sample.time).filter(|&due| {
            sample.ready.is_some_and(|ready| ready < due / 2 || ready == 0)
                && !reading.is_some_and(|reading| reading.met_qos())
        });
        // Replicas that never become ready must not buy ever more of the same.
        let for_unready = for_unready.map(|due| {
            let by_record = self
                .model
                .curve
                .as_ref()
                .map(|curve| curve.replicas_for(2.0 * self.record_demand, COUNTLESS));
            (
                (due + due.div_ceil(2))
                    .min(by_record.unwrap_or(MOST_GROWTH * self.settings.min.max(1)).max(due)),
                Reason::Unready,
            )
        });
        [for_demand, for_latency, for_unready].into_iter().flatten().max_by_key(|&(replicas, _)| replicas)
    }

    /// The replicas that have been wanted for well over a start-up time.
    fn due_to_be_ready(&self, now: Timestamp) -> Option<u32> {
        let has_waited = since(now, self.started?) > self.settings.startup;
        self.decided.iter().map(|&(_, size)| size).min().filter(|&due| due > 0 && has_waited)
    }

    fn reason_not_to_shrink(&self, now: Timestamp) -> Option<Reason> {
        match &self.model.incident {
            Some(incident) if incident.is_hopeless => Some(Reason::ReplicasDoNotHelp),
            _ if self.last_gap.is_some_and(|gap| since(now, gap) < AFTER_GAP) => Some(Reason::Gap),
            Some(_) => Some(Reason::Latency),
            None if self.surge.is_some() => Some(Reason::Surge),
            None => {
                let window = FIRST_WINDOW.max(2 * self.settings.startup);
                self.started.is_none_or(|started| since(now, started) < window).then_some(Reason::JustStarted)
            }
        }
    }
}

fn since(now: Timestamp, then: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}
