//! Sizes as people write them. As in PostgreSQL, a kilobyte is 1024 bytes however it is spelt.

use std::time::Duration;

pub fn parse(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|char: char| char.is_ascii_alphabetic()).unwrap_or(text.len()));
    let shift = match unit {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    match (number.trim().parse::<f64>(), shift) {
        // postgresql.conf would take it for kilobytes.
        (Ok(number), _) if unit.is_empty() && number > 0.0 && number < 1024.0 => {
            Err(format!("it lacks a unit; write {number}MB, or {number}B for bytes"))
        }
        (Ok(number), Some(shift)) if number >= 0.0 => Ok((number * (1u64 << shift) as f64) as usize),
        _ => Err("write a size such as 64MB, 512k or 1.5GiB".into()),
    }
}

pub fn interval(text: &str) -> Result<Duration, String> {
    let span = text.trim().to_ascii_lowercase().parse::<jiff::Span>().ok();
    let length = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    let length = length.and_then(|length| Duration::try_from(length).ok()).filter(|length| length.as_millis() > 0);
    length.ok_or_else(|| "write a length of time with its unit, such as 30s, 1min, 2h or 1d".into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_read_as_people_write_them() {
        for (text, bytes) in
            [("64MB", 64 << 20), ("64m", 64 << 20), ("1 GiB", 1 << 30), ("1.5kB", 1536), ("100B", 100), ("4096", 4096)]
        {
            assert_eq!(super::parse(text), Ok(bytes), "{text}");
        }
        for text in ["", "MB", "-1MB", "1,5GB", "64 megs", "1e3", "64"] {
            assert!(super::parse(text).is_err(), "{text}");
        }
    }
}
