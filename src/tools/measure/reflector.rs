//! Follows one object as a client-go reflector does: a watch that ends is resumed where it stood,
//! and only some endings cost a back-off, or a new list.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::api::Failure;

const FIRST_BACK_OFF: Duration = Duration::from_millis(800);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);
/// A back-off starts anew after this long without one.
const CALM: Duration = Duration::from_mins(2);
/// client-go takes a shorter watch with no event for an error.
const VERY_SHORT: Duration = Duration::from_secs(1);

/// How a watch ended.
pub enum Ending {
    NotBegun(Failure),
    Clean,
    /// By an end of file or a reset.
    Cut(Failure),
    LostPing(Failure),
    /// The server sent an error, such as that the version is too old.
    ErrorEvent,
}

impl Ending {
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::NotBegun(why) | Self::Cut(why) | Self::LostPing(why) => Some(why),
            Self::Clean | Self::ErrorEvent => None,
        }
    }
}

#[derive(Default)]
pub struct Reflector {
    /// Where to resume. With none, a watch begins with the present state, as a list would.
    version: Option<String>,
    has_events: bool,
    /// The last back-off, without its jitter, and when that began.
    back_off: Option<(Duration, Instant)>,
}

impl Reflector {
    /// The query of the next watch.
    pub fn begin(&mut self) -> String {
        self.has_events = false;
        match &self.version {
            Some(version) => {
                format!("watch=true&allowWatchBookmarks=true&resourceVersion={version}")
            }
            // With bookmarks this would be a streaming list, which an older etcd cannot serve.
            None => "watch=true&resourceVersion=0".into(),
        }
    }

    pub fn see(&mut self, object: &Value) {
        self.version = object["metadata"]["resourceVersion"]
            .as_str()
            .map(Into::into);
        self.has_events = true;
    }

    /// Returns how long to wait, and whether it then has to list again.
    pub fn end(&mut self, ending: &Ending, lasted: Duration) -> (Duration, bool) {
        let keeps_version = match ending {
            Ending::Clean | Ending::Cut(_) if self.has_events || lasted >= VERY_SHORT => {
                return (Duration::ZERO, false);
            }
            Ending::NotBegun(why) => *why == Failure::Refused || why.has_status(429),
            _ => false,
        };
        let relists = self.version.take_if(|_| !keeps_version).is_some();
        let recent = self.back_off.filter(|(_, at)| at.elapsed() < CALM);
        let pause = recent.map_or(FIRST_BACK_OFF, |(last, _)| LONGEST_BACK_OFF.min(last * 2));
        self.back_off = Some((pause, Instant::now()));
        let jitter = u32::from(RandomState::new().hash_one(()).to_le_bytes()[0]);
        (pause + pause * jitter / 256, relists)
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use serde_json::json;

    use super::*;

    fn following() -> Reflector {
        let mut reflector = Reflector::default();
        reflector.see(&json!({"metadata": {"resourceVersion": "7"}}));
        reflector.begin();
        reflector
    }

    #[test]
    fn each_ending_costs_what_it_does_in_client_go() {
        let status = |code| Ending::NotBegun(Failure::Status(code, String::new()));
        for (ending, seconds, waits, relists) in [
            (Ending::Clean, 5, false, false),
            (Ending::Cut(Failure::TimedOut), 5, false, false),
            (Ending::NotBegun(Failure::Refused), 0, true, false),
            (status(StatusCode::TOO_MANY_REQUESTS), 0, true, false),
            (status(StatusCode::FORBIDDEN), 0, true, true),
            (Ending::ErrorEvent, 5, true, true),
            (Ending::LostPing(Failure::TimedOut), 45, true, true),
            (Ending::Clean, 0, true, true),
        ] {
            let mut reflector = following();
            let (pause, relisted) = reflector.end(&ending, Duration::from_secs(seconds));
            assert_eq!((!pause.is_zero(), relisted), (waits, relists));
            assert_eq!(reflector.begin().ends_with("=7"), !relists);
        }
    }

    #[test]
    fn the_back_off_doubles_up_to_its_limit() {
        let mut reflector = following();
        for least in [800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000] {
            let (pause, _) = reflector.end(&Ending::ErrorEvent, Duration::ZERO);
            assert!((least..2 * least).contains(&pause.as_millis()), "{pause:?}");
        }
    }
}
