//! The tactics of MITRE ATT&CK for Enterprise.

/// A tactic.
pub struct Tactic {
    /// As a Sigma rule's tag has it, after `attack.`.
    pub tag: &'static str,
    /// As in `TA0006`.
    pub id: &'static str,
    /// As in `Credential Access`.
    pub name: &'static str,
}

const fn tactic(tag: &'static str, id: &'static str, name: &'static str) -> Tactic {
    Tactic { tag, id, name }
}

/// In the order of the matrix. Version 19 has split Defense Evasion into the two after it.
pub static TACTICS: [Tactic; 16] = [
    tactic("reconnaissance", "TA0043", "Reconnaissance"),
    tactic("resource-development", "TA0042", "Resource Development"),
    tactic("initial-access", "TA0001", "Initial Access"),
    tactic("execution", "TA0002", "Execution"),
    tactic("persistence", "TA0003", "Persistence"),
    tactic("privilege-escalation", "TA0004", "Privilege Escalation"),
    tactic("defense-evasion", "TA0005", "Defense Evasion"),
    tactic("stealth", "TA0005", "Stealth"),
    tactic("defense-impairment", "TA0112", "Defense Impairment"),
    tactic("credential-access", "TA0006", "Credential Access"),
    tactic("discovery", "TA0007", "Discovery"),
    tactic("lateral-movement", "TA0008", "Lateral Movement"),
    tactic("collection", "TA0009", "Collection"),
    tactic("command-and-control", "TA0011", "Command and Control"),
    tactic("exfiltration", "TA0010", "Exfiltration"),
    tactic("impact", "TA0040", "Impact"),
];
