//! One member whose agent obeys the real orders, in every order of events. The agent may lag behind
//! the world, but it catches up before time passes.

mod scenarios;
mod world;

use std::sync::atomic::AtomicU64;

use drainward_decision::Release;
use stateright::{Model, Property};

use world::{Action, Ailment, Fault, Job, Step, Stop, World};

const ONE_SIGTERM: &str = "no apiserver gets two SIGTERMs from the agent";
const LEAVES_IT_TO_THE_KUBELET: &str = "no SIGTERM is sent once a kubelet's mark is known";
const SHADOW_IS_HARMLESS: &str = "shadow mode orders no signal and no reset";
const BARE_MARK_IS_HARMLESS: &str = "no signal or handoff is ordered unless a stop is coming";
const NO_CLIENT_LEFT: &str = "a hold that is released as drained leaves no client";
const NOT_LISTED: &str = "a hold that is released as drained leaves the member unlisted";
const FALLS_BACK: &str = "the clients of an apiserver that ignores its SIGTERM are reset";
const BLAMES_A_SENT_SIGNAL: &str = "a restart is not given up for a signal that was never sent";
const ENDS_IN_TIME: &str = "a hold ends by its deadline";
const NOT_ITS_OWN_PEER: &str = "the member is not its own peer";

#[derive(Clone, Copy)]
struct Scenario {
    has_service_policy: bool,
    holds_address: bool,
    /// Of the first apiserver process. Its successors are well.
    ailment: Ailment,
    faults: &'static [Fault],
    /// How many faults one history may have.
    budget: u8,
}

struct OneMember {
    scenario: Scenario,
    /// One bit for each kind of observation that has been sent.
    sent: AtomicU64,
}

impl Model for OneMember {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![Step::first(self)]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        use Action::{Arrive, Cordon, Deliver, Hold, Kubelet, Progress, Wait};
        actions.extend([Cordon, Hold, Arrive, Progress, Kubelet, Deliver, Wait]);
        actions.extend(Job::ALL.map(Action::Do));
        if world.faults_left > 0 {
            actions.extend(self.scenario.faults.iter().copied().map(Action::Fault));
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        Step::take(self, world, action)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        macro_rules! unbroken {
            ($($name:ident),*) => {
                vec![$(Property::always($name, |_, world: &World| world.broken != Some($name))),*]
            };
        }
        let mut all = unbroken![
            ONE_SIGTERM,
            LEAVES_IT_TO_THE_KUBELET,
            SHADOW_IS_HARMLESS,
            BARE_MARK_IS_HARMLESS,
            NO_CLIENT_LEFT,
            NOT_LISTED,
            FALLS_BACK,
            BLAMES_A_SENT_SIGNAL,
            ENDS_IN_TIME,
            NOT_ITS_OWN_PEER
        ];
        all.push(Property::sometimes(
            "a signalled member is drained",
            |_, world: &World| {
                world.stop == Stop::Released(Release::Drained) && world.apiserver.sigterms == 1
            },
        ));
        all
    }
}
