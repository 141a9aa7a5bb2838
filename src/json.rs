//! Small things that several modules do with JSON.

use serde_json::Value;

/// What is no list has no items.
pub fn items_mut(list: &mut Value) -> impl Iterator<Item = &mut Value> {
    list.as_array_mut().into_iter().flatten()
}
