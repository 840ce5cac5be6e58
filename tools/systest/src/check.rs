// SPDX-License-Identifier: MIT OR Apache-2.0

//! Assertions on what programs print.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};

pub fn equal<T: PartialEq<U> + Debug, U: Debug>(what: &str, found: T, expected: U) -> Result<()> {
    ensure!(found == expected, "{what} is {found:?}, not {expected:?}");
    Ok(())
}

pub fn contains(text: &str, part: &str) -> Result<()> {
    ensure!(text.contains(part), "{part:?} is missing from:\n{text}");
    Ok(())
}

pub fn lacks(text: &str, part: &str) -> Result<()> {
    ensure!(!text.contains(part), "{part:?} should not be in:\n{text}");
    Ok(())
}

/// The values of the lines that read `key: value` or `key....value`.
pub fn fields<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    text.lines()
        .filter_map(|line| line.trim().strip_prefix(key)?.strip_prefix([':', '.']))
        .map(|value| value.trim_start_matches('.').trim())
        .collect()
}

/// The first of [`fields`].
pub fn field<'a>(text: &'a str, key: &str) -> Result<&'a str> {
    fields(text, key)
        .first()
        .copied()
        .with_context(|| format!("{key:?} is missing from:\n{text}"))
}

pub fn number(text: &str, key: &str) -> Result<u64> {
    field(text, key)?
        .parse()
        .with_context(|| format!("{key:?} is no number in:\n{text}"))
}

pub fn has_fields(text: &str, expected: &[(&str, &str)]) -> Result<()> {
    expected.iter().try_for_each(|&(key, value)| {
        equal(key, field(text, key)?, value).with_context(|| format!("in:\n{text}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_matches_whole_and_in_either_style() {
        let text = "LidMask:..1\nLid:......7\n\tLid: 8\n  lid....9";
        assert_eq!(fields(text, "Lid"), ["7", "8"]);
        assert_eq!(number(text, "lid").unwrap(), 9);
        assert!(has_fields(text, &[("Lid", "8")]).is_err());
        assert!(has_fields(text, &[("Mask", "1")]).is_err());
    }
}
