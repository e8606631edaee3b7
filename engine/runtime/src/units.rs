//! Sizes, durations and lists as people write them.

use std::borrow::Borrow;
use std::time::Duration;

const BYTE_UNITS: [(&str, f64); 5] = [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0)];
const TIME_UNITS: [(&str, f64); 4] = [("d", 86_400.0), ("h", 3600.0), ("min", 60.0), ("s", 1.0)];

/// `1.5 GB`
pub fn bytes(count: u64) -> String {
    format_in(&BYTE_UNITS, count as f64)
}

/// `2.5 min`
pub fn seconds(seconds: f64) -> String {
    format_in(&TIME_UNITS, seconds)
}

/// `1 run`, `2 runs`
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a, b, ...`, with at most `most` of the items.
pub fn listed(items: &[impl Borrow<str>], most: usize) -> String {
    items[..items.len().min(most)].join(", ") + if items.len() > most { ", ..." } else { "" }
}

pub fn parse_bytes(text: &str) -> Result<u64, String> {
    parse_in(&BYTE_UNITS, text).map(|bytes| bytes as u64)
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    Duration::try_from_secs_f64(parse_in(&TIME_UNITS, text)?).map_err(|error| error.to_string())
}

fn format_in(units: &[(&str, f64)], value: f64) -> String {
    let (name, size) = units.iter().find(|(_, size)| value >= *size).unwrap_or(&units[units.len() - 1]);
    let amount = value / size;
    let decimals = usize::from(amount < 10.0 && amount.fract() != 0.0);
    format!("{amount:.decimals$} {name}")
}

fn parse_in(units: &[(&str, f64)], text: &str) -> Result<f64, String> {
    let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let size = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim())).map(|(_, size)| *size);
    match (amount.trim().parse::<f64>(), size) {
        (Ok(0.0), None) if unit.is_empty() => Ok(0.0),
        (Ok(amount), Some(size)) if amount >= 0.0 => Ok(amount * size),
        _ => {
            let names: Vec<_> = units.iter().map(|(name, _)| *name).collect();
            Err(format!("expected a number and one of the units {}", names.join(", ")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_as_they_are_printed() {
        assert_eq!(bytes(1_500_000_000), "1.5 GB");
        assert_eq!(parse_bytes("1.5 GB"), Ok(1_500_000_000));
        assert_eq!(parse_bytes("20gb"), Ok(20_000_000_000));
        assert_eq!(seconds(150.0), "2.5 min");
        assert_eq!(parse_duration("30d"), Ok(Duration::from_secs(30 * 86_400)));
        assert_eq!(parse_bytes("0"), Ok(0));
    }

    #[test]
    fn an_amount_needs_its_unit() {
        for text in ["20", "-1GB", "GB", "1 parsec", ""] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
