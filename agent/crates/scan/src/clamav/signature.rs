//! The digital signature of a `.cvd`: plain RSA over the MD5 digest of what follows its header.

use num_bigint::BigUint;

/// The public key of ClamAV's official databases, as ClamAV publishes it.
const MODULUS: &[u8] = b"118640995551645342603070001658453189751527774412027743746599405743243142607464144767361060640655844749760788890022283424922762488917565551002467771109669598189410434699034532232228621591089508178591428456220796841621637175567590476666928698770143328137383952820383197532047771780196576957695822641224262693037";
const EXPONENT: u32 = 100_001_027;
/// A signature is a number in base 64, with its lowest digit first.
const DIGITS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/";

pub fn is_official(md5: &[u8; 16], signature: &[u8]) -> bool {
    let signed = || {
        let digits = signature.iter().map(|it| Some(memchr::memchr(*it, DIGITS)? as u8));
        let number = BigUint::from_radix_le(&digits.collect::<Option<Vec<_>>>()?, 64)?;
        Some(number.modpow(&EXPONENT.into(), &BigUint::parse_bytes(MODULUS, 10)?))
    };
    signed() == Some(BigUint::from_bytes_be(md5))
}

#[cfg(test)]
#[test]
fn only_the_signed_digest_passes() {
    // From the header of a small database that the ClamAV project has signed.
    let mut md5 = const_hex::decode_to_array("a4ab60ae1c1c4e8f787459102dcfd90b").unwrap();
    let signature = b"ttQeKzTSL5iF5/IWsA8weveL64WDVkhgfbm/ABaW3xAWalVKcAp65Q/cWmhkhKFfHSLIXNfCzTLbhfTeISKpfWAheL7NZk+t6nQ8NEFBBst6CQcoFTwwyVLwwTSN38VYLW/vZFYphnkBcCotyo++NYU5VQ9JUA6dFQXxaU00b6c";
    assert!(is_official(&md5, signature));
    assert!(
        !is_official(&md5, &signature[1..]) && !is_official(&md5, b"") && !is_official(&md5, b"-")
    );
    md5[0] ^= 1;
    assert!(!is_official(&md5, signature));
}
