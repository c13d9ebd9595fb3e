//! The values that JSON has no type for: bytes, infinite scores, stream IDs and receipts.

use std::borrow::Cow;
use std::fmt;

use base64::Engine as _;
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use forebay_engine::{Receipt, StreamId};
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

/// Bytes: a JSON string if they are text, and `{"base64": "..."}` otherwise.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Data<'a>(pub Cow<'a, [u8]>);

impl<'a> Data<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }

    pub fn copy(bytes: &[u8]) -> Self {
        Self(bytes.to_vec().into())
    }
}

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // JSON escapes a control character in six bytes, so text that has any is shorter in base64.
        let is_binary = |byte: u8| byte < b' ' && !byte.is_ascii_whitespace();
        let has_binary = self.0.iter().fold(false, |any, &byte| any | is_binary(byte));
        if !has_binary && let Ok(text) = str::from_utf8(&self.0) {
            return serializer.serialize_str(text);
        }
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry("base64", &format_args!("{}", Base64Display::new(&self.0, &STANDARD)))?;
        map.end()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Data<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DataVisitor)
    }
}

struct DataVisitor;

impl<'de> Visitor<'de> for DataVisitor {
    type Value = Data<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a string or {"base64": "..."}"#)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Data(text.as_bytes().into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Data::copy(text.as_bytes()))
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Self::Value, M::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Encoded<'a> {
            #[serde(borrow)]
            base64: Cow<'a, str>,
        }
        let encoded = Encoded::deserialize(de::value::MapAccessDeserializer::new(map))?;
        match STANDARD.decode(encoded.base64.as_bytes()) {
            Ok(bytes) => Ok(Data(bytes.into())),
            Err(error) => Err(de::Error::custom(format_args!("bad base64 ({error})"))),
        }
    }
}

/// Reads an integer, or an optional one, that may be written as `2.0` or `2e3`. Programs whose
/// numbers are all floats write them so.
pub fn whole<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    /// Above this a float stands for several integers.
    const EXACT_MAX: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let value = serde_json::Value::deserialize(deserializer)?;
    let exact =
        value.as_f64().filter(|it| value.is_f64() && it.fract() == 0.0 && it.abs() <= EXACT_MAX);
    T::deserialize(exact.map_or(value, |number| (number as i64).into())).map_err(de::Error::custom)
}

/// A number, or the string `inf` or `-inf`.
#[derive(Debug, Clone, Copy)]
pub struct Score(pub f64);

impl Serialize for Score {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.is_finite() {
            true => serializer.serialize_f64(self.0),
            false => serializer.collect_str(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Score {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let score = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        let refusal = || de::Error::custom(format_args!("the score {value} is not a number"));
        score.filter(|score| !score.is_nan()).map(Score).ok_or_else(refusal)
    }
}

/// A string such as `1700000000000-0`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Id(pub StreamId);

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let refusal =
            || de::Error::custom("a stream's ID is two whole numbers, as in 1700000000000-0");
        StreamId::parse(text.as_bytes(), None).map(Id).ok_or_else(refusal)
    }
}

/// A string of 32 hexadecimal digits.
#[derive(Debug, Clone, Copy)]
pub struct ReceiptText(pub Receipt);

impl Serialize for ReceiptText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for ReceiptText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let receipt = Receipt::parse(String::deserialize(deserializer)?.as_bytes());
        receipt.map(Self).ok_or_else(|| de::Error::custom("a receipt is 32 hexadecimal digits"))
    }
}
