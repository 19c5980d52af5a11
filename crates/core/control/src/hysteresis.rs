//! Turns a continuous output into whole steps that do not chatter.

/// A step count that rises as soon as more is wanted, and falls only once `margin` less would do.
#[derive(Clone, Debug)]
pub struct Hysteresis {
    margin: f64,
    level: u32,
}

impl Hysteresis {
    pub fn new(margin: f64) -> Self {
        Self { margin, level: 0 }
    }

    pub fn update(&mut self, wanted: f64) -> u32 {
        self.level = self.level.min((wanted + self.margin).ceil() as u32).max(wanted.ceil() as u32);
        self.level
    }
}
