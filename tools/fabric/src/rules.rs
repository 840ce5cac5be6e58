// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rules that a driver must keep, and the record of those it broke.

macro_rules! rules {
    ($($rule:ident = $name:literal,)*) => {
        /// `Documentation/fabric.md` says what each one asks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule { $($rule,)* }

        impl Rule {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$rule,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$rule => $name,)* }
            }
        }
    };
}

rules! {
    ResetFirst = "reset-first",
    ResetSemaphores = "reset-semaphores",
    ResetWait = "reset-wait",
    ConfigRestore = "config-restore",
    ConfigReserved = "config-reserved",
    OwnershipRelease = "ownership-release",
    RegisterMap = "register-map",
    BusMaster = "bus-master",
    DmaAddress = "dma-address",
    HcrAccess = "hcr-access",
    HcrToggle = "hcr-toggle",
    CommandToken = "command-token",
    CommandState = "command-state",
    CommandParameter = "command-parameter",
    MailboxAlignment = "mailbox-alignment",
    ReservedIndex = "reserved-index",
    ObjectState = "object-state",
    ObjectInUse = "object-in-use",
    QpTransition = "qp-transition",
    InitHca = "init-hca",
    EthernetPort = "ethernet-port",
    ManagementRequest = "management-request",
    MulticastChain = "multicast-chain",
    IcmChunk = "icm-chunk",
    FirmwarePages = "firmware-pages",
    IcmUnmapped = "icm-unmapped",
    IcmInUse = "icm-in-use",
    IcmCanary = "icm-canary",
    MttRange = "mtt-range",
    MttPresent = "mtt-present",
    RegionFormat = "region-format",
    MemoryKey = "memory-key",
    ReservedLkey = "reserved-lkey",
    FastRegister = "fast-register",
    PageList = "page-list",
    LocalInvalidate = "local-invalidate",
    StrongOrder = "strong-order",
    QueueGeometry = "queue-geometry",
    SendQueueInit = "send-queue-init",
    SendHeadroom = "send-headroom",
    SendStamp = "send-stamp",
    WqeFormat = "wqe-format",
    InlineBoundary = "inline-boundary",
    LsoHeader = "lso-header",
    OffloadRequest = "offload-request",
    SendLength = "send-length",
    SpecialHeader = "special-header",
    AddressVector = "address-vector",
    ScatterList = "scatter-list",
    ReceiveCounter = "receive-counter",
    RecordReset = "record-reset",
    SrqList = "srq-list",
    DoorbellPage = "doorbell-page",
    DoorbellTarget = "doorbell-target",
    BlueflameCopy = "blueflame-copy",
    CqOverflow = "cq-overflow",
    EqOverflow = "eq-overflow",
    ConsumerIndex = "consumer-index",
    ArmSequence = "arm-sequence",
    ArmRecord = "arm-record",
    InterruptVector = "interrupt-vector",
    InterruptClear = "interrupt-clear",
    DdrAccess = "ddr-access",
    EntryOwner = "entry-owner",
    DoorbellFormat = "doorbell-format",
    DoorbellRecord = "doorbell-record",
    SendCounter = "send-counter",
    ChainLink = "chain-link",
    AddressChanged = "address-changed",
    AddressFiller = "address-filler",
    ReceiveFill = "receive-fill",
    CqDisarm = "cq-disarm",
}

/// One case of a broken rule.
#[derive(Clone, Debug)]
pub struct Fault {
    pub rule: Rule,
    pub detail: String,
}

impl Fault {
    /// Says in front of the detail what the card was working on.
    pub fn during(self, what: impl std::fmt::Display) -> Self {
        Self {
            rule: self.rule,
            detail: format!("{what}: {}", self.detail),
        }
    }
}

/// The outcome of something that a driver can get wrong.
pub type Checked<T = ()> = Result<T, Fault>;

/// Makes a [`Fault`] from a rule and a format string.
macro_rules! fault {
    ($rule:ident, $($detail:tt)+) => {
        $crate::rules::Fault { rule: $crate::rules::Rule::$rule, detail: format!($($detail)+) }
    };
}

/// Returns a [`Fault`] from the function unless the condition holds.
macro_rules! require {
    ($condition:expr, $($fault:tt)+) => {
        if !$condition {
            return Err($crate::rules::fault!($($fault)+).into());
        }
    };
}

pub(crate) use {fault, require};

/// The faults of one node. A driver in a loop cannot make it grow without bound.
pub struct Ledger {
    node: String,
    kept: Vec<Fault>,
    total: u64,
}

impl Ledger {
    const KEPT_PER_RULE: usize = 4;

    pub fn new(node: &str) -> Self {
        Self {
            node: node.into(),
            kept: Vec::new(),
            total: 0,
        }
    }

    pub fn report(&mut self, fault: Fault) {
        self.total += 1;
        if self
            .kept
            .iter()
            .filter(|kept| kept.rule == fault.rule)
            .count()
            < Self::KEPT_PER_RULE
        {
            log::error!("{}: {}: {}", self.node, fault.rule.name(), fault.detail);
            self.kept.push(fault);
        }
    }

    /// Reports the fault, if there is one, and lets the card carry on.
    pub fn check<T>(&mut self, outcome: Checked<T>) -> Option<T> {
        outcome.map_err(|fault| self.report(fault)).ok()
    }

    pub fn node(&self) -> &str {
        &self.node
    }

    pub fn kept(&self) -> &[Fault] {
        &self.kept
    }

    pub fn total(&self) -> u64 {
        self.total
    }
}
