//! Reads a page of Prometheus metrics.

use anyhow::{Context, Result, ensure};

/// The value of each series that `selector` names. That is a metric's whole name, and optionally the start of its
/// labels, as in `berth_pool_free{kind="MacPool"`.
pub fn series(page: &str, selector: &str) -> Result<Vec<f64>> {
    let is_named = |rest: &str| selector.contains('{') || rest.starts_with([' ', '{']);
    let lines = page.lines().filter(|line| line.strip_prefix(selector).is_some_and(is_named));
    lines.map(|line| Ok(line.rsplit_once(' ').context("a series without a value")?.1.parse()?)).collect()
}

/// The sum of those series. It is an error if there is none, so that a wrong name cannot pass for 0.
pub fn metric(page: &str, selector: &str) -> Result<f64> {
    let values = series(page, selector)?;
    ensure!(!values.is_empty(), "there is no series {selector}");
    Ok(values.into_iter().sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "# HELP seats Seats.\nseats{zone=\"a\"} 2\nseats{zone=\"b\"} 3\nseats_free 7\nerrors 0\n";

    #[test]
    fn a_name_selects_its_own_series_and_labels_narrow_them() {
        for (selector, sum) in [("seats", 5.0), ("seats{zone=\"b\"", 3.0), ("errors", 0.0)] {
            assert_eq!(metric(PAGE, selector).unwrap(), sum, "{selector}");
        }
    }

    #[test]
    fn a_missing_series_is_an_error_and_not_zero() {
        for selector in ["error", "seats{zone=\"c\"", "leaks"] {
            assert_eq!(metric(PAGE, selector).unwrap_err().to_string(), format!("there is no series {selector}"));
        }
    }
}
