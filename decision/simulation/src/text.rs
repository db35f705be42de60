//! A world as JSON that has only what differs from the plainest world.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use serde_json::Value;

use crate::{Balancer, World};

fn json(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("plain data")
}

/// Each balancer is compared with the plainest balancer.
fn plain_for(world: &Value) -> Value {
    let count = world["balancers"].as_array().map_or(1, Vec::len);
    json(World {
        balancers: vec![Balancer::default(); count],
        ..World::default()
    })
}

fn subtract(value: &mut Value, plain: &Value) {
    match (value, plain) {
        (Value::Object(fields), Value::Object(_)) => fields.retain(|key, field| {
            let differs = *field != plain[key] || key == "balancers";
            subtract(field, &plain[key]);
            differs
        }),
        (Value::Array(items), Value::Array(plain)) => {
            (items.iter_mut().zip(plain)).for_each(|(item, plain)| subtract(item, plain));
        }
        _ => {}
    }
}

fn add(plain: &mut Value, value: &Value) {
    match (plain, value) {
        (Value::Object(plain), Value::Object(fields)) => {
            for (key, field) in fields {
                add(plain.entry(key).or_insert(Value::Null), field);
            }
        }
        (Value::Array(plain), Value::Array(items)) if !plain.is_empty() => {
            (plain.iter_mut().zip(items)).for_each(|(plain, item)| add(plain, item));
        }
        (plain, _) => *plain = value.clone(),
    }
}

impl World {
    pub(crate) fn differences(&self) -> Value {
        let mut value = json(self);
        let plain = plain_for(&value);
        subtract(&mut value, &plain);
        value
    }

    pub(crate) fn with_differences(differences: &Value) -> serde_json::Result<Self> {
        let mut value = plain_for(differences);
        add(&mut value, differences);
        serde_json::from_value(value)
    }

    /// Its differences less their numbers, by which shrunk worlds are grouped.
    pub fn features(&self) -> String {
        let mut value = self.differences();
        if let Value::Object(fields) = &mut value {
            fields.retain(|key, _| key != "seed");
        }
        let text = value.to_string();
        let words = text.split(|letter: char| !letter.is_ascii_alphabetic() && letter != '_');
        let is_telling = |word: &&str| !["", "agents", "true", "AwaitStops"].contains(word);
        words.filter(is_telling).collect::<Vec<_>>().join(" ")
    }
}

impl fmt::Display for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.differences().fmt(f)
    }
}

impl FromStr for World {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::with_differences(&serde_json::from_str(text)?)
    }
}
