//! A name server that asks nobody. Each name gets the next free address of 198.18.0.0/15.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use super::OWN_ADDRESS;

const MAX_NAMES: usize = 50_000;
const MAX_NAME_BYTES: usize = 253;
const HEADER_BYTES: usize = 12;
const FIRST: u32 = OWN_ADDRESS.to_bits() + 1;

/// Type A and class IN.
const ADDRESS_RECORD: [u8; 4] = [0, 1, 0, 1];
const SERVER_FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

pub struct Names {
    hostname: String,
    in_order: Vec<String>,
    addresses: HashMap<String, Ipv4Addr>,
}

impl Names {
    pub fn new(hostname: String) -> Self {
        Self {
            hostname: hostname.to_ascii_lowercase(),
            in_order: Vec::new(),
            addresses: HashMap::new(),
        }
    }

    /// The name that was given this address, or else the address as text.
    pub fn host_at(&self, address: Ipv4Addr) -> String {
        let index = address.to_bits().wrapping_sub(FIRST) as usize;
        (self.in_order.get(index).cloned()).unwrap_or_else(|| address.to_string())
    }

    fn address_of(&mut self, name: &str) -> Option<Ipv4Addr> {
        if name == self.hostname || name.rsplit('.').next() == Some("localhost") {
            return Some(Ipv4Addr::LOCALHOST);
        }
        if !self.addresses.contains_key(name) && self.in_order.len() < MAX_NAMES {
            let address = Ipv4Addr::from_bits(FIRST + self.in_order.len() as u32);
            self.addresses.insert(name.to_owned(), address);
            self.in_order.push(name.to_owned());
        }
        self.addresses.get(name).copied()
    }

    pub fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        answer(query, |name| self.address_of(name))
    }
}

/// None for anything but a plain query with one question. A name with no address is a failure.
pub fn answer(query: &[u8], address_of: impl FnOnce(&str) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    let (header, mut rest) = query.split_first_chunk::<HEADER_BYTES>()?;
    if header[2] & 0xf8 != 0 || header[4..6] != [0, 1] {
        return None;
    }
    let mut labels = Vec::new();
    while let length @ 1.. = *rest.split_off_first()? {
        labels.push(rest.split_off(..usize::from(length))?);
    }
    let kind = rest.split_off(..ADDRESS_RECORD.len())?;
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    let name = String::from_utf8_lossy(&labels.join(&b'.')).to_ascii_lowercase();
    let is_name = (1..=MAX_NAME_BYTES).contains(&name.len())
        && labels.iter().all(|label| label.iter().all(is_plain));
    let found = match (is_name, kind == ADDRESS_RECORD) {
        (false, _) => Err(NO_SUCH_NAME),
        (true, false) => Ok(None),
        (true, true) => address_of(&name).map(Some).ok_or(SERVER_FAILURE),
    };

    let mut reply = query[..query.len() - rest.len()].to_vec();
    // It is a response, recursion is available, and no section follows but the answer.
    reply[2] |= 0x80;
    reply[3] = 0x80 | found.err().unwrap_or(0);
    reply[6..HEADER_BYTES].fill(0);
    if let Ok(Some(address)) = found {
        reply[7] = 1;
        let (same_name, an_hour, length) = ([0xc0, HEADER_BYTES as u8], 3600_u32, [0, 4]);
        reply.extend(same_name.into_iter().chain(ADDRESS_RECORD));
        reply.extend(an_hour.to_be_bytes().into_iter().chain(length));
        reply.extend(address.octets());
    }
    Some(reply)
}

#[cfg(test)]
mod tests;
