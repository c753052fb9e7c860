//! A line's severity on syslog's scale, where a lower number is more severe.

use agent_event::Level;

pub const HIGH: u8 = 3;
pub const WARNING: u8 = 4;
/// The severity of events. No alert has it.
pub const INFO: u8 = 6;

pub fn of(level: Level) -> u8 {
    match level {
        Level::Critical => 2,
        Level::High => HIGH,
        Level::Medium => WARNING,
        Level::Low | Level::Informational => 5,
    }
}

/// OpenTelemetry's number and name for a severity.
pub fn in_opentelemetry(severity: u8) -> (u8, &'static str) {
    match severity {
        ..=2 => (18, "ERROR2"),
        3 => (17, "ERROR"),
        4 => (13, "WARN"),
        5 => (10, "INFO2"),
        6.. => (9, "INFO"),
    }
}
