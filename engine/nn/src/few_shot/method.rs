//! The ways to adapt a head to a person.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Order;

/// The most images in a support set.
pub const MAX_SUPPORT: usize = 500;

/// A way to adapt to a support set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// No adaptation. Every experiment measures it.
    None,
    /// Gradient steps from the ordinarily trained learner.
    FineTune,
    /// Gradient steps from a learner that was meta-trained without second derivatives.
    #[serde(alias = "fomaml")]
    FirstOrderMaml,
    /// Gradient steps from a learner that was meta-trained through those steps.
    Maml,
    /// A smooth correction of the angles, in closed form.
    Ridge,
}

impl Method {
    pub const ALL: [Self; 5] = [Self::None, Self::FineTune, Self::FirstOrderMaml, Self::Maml, Self::Ridge];

    /// How its learner is meta-trained, if it is.
    pub fn order(self) -> Option<Order> {
        match self {
            Self::FirstOrderMaml => Some(Order::First),
            Self::Maml => Some(Order::Second),
            Self::None | Self::FineTune | Self::Ridge => None,
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
