//! Makes a world that fails as plain as it can be while it fails in the same way.

use serde_json::Value;

use crate::{FaultKind, Trial, World};

/// `value` with one field or item left out, in every way. Large parts come first.
fn less_one_part(value: &Value) -> Vec<Value> {
    let (mut whole, mut inner) = (Vec::new(), Vec::new());
    match value {
        Value::Object(fields) => {
            for (key, field) in fields.iter().filter(|(key, _)| *key != "seed") {
                let mut without = fields.clone();
                without.remove(key);
                whole.push(without.into());
                inner.extend(less_one_part(field).into_iter().map(|smaller| {
                    let mut changed = value.clone();
                    changed[key] = smaller;
                    changed
                }));
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                whole.push([&items[..index], &items[index + 1..]].concat().into());
                inner.extend(less_one_part(item).into_iter().map(|smaller| {
                    let mut changed = value.clone();
                    changed[index] = smaller;
                    changed
                }));
            }
        }
        _ => {}
    }
    whole.extend(inner);
    whole
}

impl World {
    fn plainer(&self) -> Vec<Self> {
        let mut all = Vec::new();
        // An action goes, and those after it stay at their times.
        for index in 1..self.history.len() {
            let mut world = self.clone();
            world.history[index].0 += world.history[index - 1].0;
            world.history.remove(index - 1);
            all.push(world);
        }
        let parts = less_one_part(&self.differences());
        all.extend(parts.iter().flat_map(Self::with_differences));
        // The plainest balancer has clients, and a prober that got some would fail for another cause.
        let paths = self.paths().count();
        all.retain(|world| world != self && world.paths().count() <= paths);
        all.retain(|world| world.is_possible() && !world.history.is_empty());
        all
    }

    /// Only worlds that are `wanted` are tried, so that it need not slide to another cause.
    #[must_use]
    pub fn shrink(&self, kind: FaultKind, wanted: impl Fn(&Self) -> bool) -> Self {
        let mut world = self.clone();
        loop {
            let (before, mut candidates, mut next) = (world.clone(), world.plainer(), 0);
            while let Some(candidate) = candidates.get(next) {
                if wanted(candidate) && Trial::run(candidate).has(kind) {
                    world = candidate.clone();
                    candidates = world.plainer();
                } else {
                    next += 1;
                }
            }
            if world == before {
                return world;
            }
        }
    }
}
