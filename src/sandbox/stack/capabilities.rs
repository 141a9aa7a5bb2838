//! Gives the guest of a service the capabilities that it needs, and commands those that the file leaves.

use serde_json::Value;

use crate::sandbox::stream::capabilities::{self, Capability, USUAL, WITHHELD_VARIABLE};
use crate::task::compose::{capability_name, items, push};

fn is_name(item: &Value, name: &str) -> bool {
    capability_name(item) == name
}

/// Whether the engine would give it to the service as the file describes that.
fn is_granted(service: &Value, capability: &Capability) -> bool {
    let lists = |key: &str, name| items(&service[key]).any(|item| is_name(item, name));
    let is_dropped = lists("cap_drop", capability.name);
    if service["privileged"] == true {
        return true;
    }
    if lists("cap_add", "ALL") {
        return !is_dropped;
    }
    lists("cap_add", capability.name)
        || (USUAL.contains(capability) && !is_dropped && !lists("cap_drop", "ALL"))
}

pub fn lend_to_guest(service: &mut Value, has_gate: bool) {
    let needed = [&USUAL[..], &capabilities::unusual(has_gate)].concat();
    let lacking = needed.iter().filter(|it| !is_granted(service, it));
    let withheld = Vec::from_iter(lacking.map(|it| it.name));
    if let Some(Value::Array(dropped)) = service.get_mut("cap_drop") {
        dropped.retain(|item| !withheld.iter().any(|name| is_name(item, name)));
    }
    for name in &withheld {
        if !items(&service["cap_add"]).any(|item| is_name(item, name)) {
            push(&mut service["cap_add"], *name);
        }
    }
    service["environment"][WITHHELD_VARIABLE] = withheld.join(",").into();
}
