//! Sizes in bytes, as flags take them and people read them.

pub const MIB: i64 = 1 << 20;
pub const GIB: i64 = 1 << 30;

/// Bytes, or a number with one of Kubernetes' suffixes.
pub fn parse(text: &str) -> Result<i64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let scale = match unit.strip_suffix('B').unwrap_or(unit) {
        "" => Some(1),
        "k" | "K" => Some(1_000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        "Ki" => Some(1 << 10),
        "Mi" => Some(MIB),
        "Gi" => Some(GIB),
        _ => None,
    };
    let bytes = number.parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale as f64);
    match bytes.ok_or("expected a size such as 100Mi, 2Gi or 8589934592")? {
        bytes if bytes > (1024 * GIB) as f64 => Err("the size is over 1024Gi".to_owned()),
        bytes => Ok(bytes as i64),
    }
}

pub fn show(bytes: i64) -> String {
    match bytes {
        GIB.. => format!("{:.2} GiB", bytes as f64 / GIB as f64),
        MIB.. => format!("{:.1} MiB", bytes as f64 / MIB as f64),
        _ => format!("{} KiB", bytes >> 10),
    }
}

/// Rounded down, and 0 unless both are positive.
pub fn percent(part: i64, whole: i64) -> u32 {
    if part <= 0 || whole <= 0 {
        return 0;
    }
    u32::try_from(i128::from(part) * 100 / i128::from(whole)).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_kubernetes_and_etcd_write_them() {
        let sizes = ["0", "100Mi", "1.5GiB", "2G", "8589934592"].map(|text| parse(text).unwrap());
        assert_eq!(sizes, [0, 100 << 20, 3 << 29, 2_000_000_000, 8 << 30]);
        for text in ["", "Mi", "-1", "100m", "1e9", "1..2", "5 Mi", "5é", "99999999999999999999999Gi"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }
}
