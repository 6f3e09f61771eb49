//! What slows or stops the failover of many nodes at once: the API server's outages, zones' rates and mass silence.

mod blind_time;
mod mass_silence;
mod uptime;
mod wave;
mod zones;

pub use self::blind_time::BlindTime;
pub use self::mass_silence::MassSilence;
pub use self::uptime::*;
pub use self::wave::*;
pub use self::zones::*;
