//! The fields of OTLP's messages that signals use. The others, such as exemplars and a span's events, are skipped
//! without being decoded.

use std::str::FromStr;

use alse_net::api::Invalid;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::encoded::Encoded;
use crate::point::{Labels, hash};

#[derive(Message, Deserialize)]
#[serde(default)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message, Deserialize, Hash)]
#[serde(default)]
pub(super) struct Scope {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, optional, tag = "2")]
    version: Option<String>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Span {
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    pub kind: i32,
    #[prost(fixed64, tag = "7")]
    #[serde(deserialize_with = "number")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    #[serde(deserialize_with = "number")]
    pub end_time_unix_nano: u64,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Metric {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub unit: String,
}

/// What a sum or a histogram has beside its points.
#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Aggregation {
    #[prost(int32, tag = "2")]
    pub aggregation_temporality: i32,
    #[prost(bool, tag = "3")]
    pub is_monotonic: bool,
}

/// Every kind of data point has these.
#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Times {
    #[prost(fixed64, tag = "2")]
    #[serde(deserialize_with = "number")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "3")]
    #[serde(deserialize_with = "number")]
    pub time_unix_nano: u64,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NumberDataPoint {
    #[prost(double, optional, tag = "4")]
    #[serde(deserialize_with = "optional")]
    pub as_double: Option<f64>,
    #[prost(sfixed64, optional, tag = "6")]
    #[serde(deserialize_with = "optional")]
    pub as_int: Option<i64>,
    #[prost(message, repeated, tag = "7")]
    pub attributes: Vec<KeyValue>,
    #[prost(uint32, tag = "8")]
    #[serde(deserialize_with = "number")]
    pub flags: u32,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct HistogramDataPoint {
    #[prost(fixed64, tag = "4")]
    #[serde(deserialize_with = "number")]
    pub count: u64,
    #[prost(fixed64, repeated, tag = "6")]
    #[serde(deserialize_with = "numbers")]
    pub bucket_counts: Vec<u64>,
    #[prost(double, repeated, tag = "7")]
    #[serde(deserialize_with = "numbers")]
    pub explicit_bounds: Vec<f64>,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<KeyValue>,
    #[prost(uint32, tag = "10")]
    #[serde(deserialize_with = "number")]
    pub flags: u32,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExponentialHistogramDataPoint {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<KeyValue>,
    #[prost(sint32, tag = "6")]
    #[serde(deserialize_with = "number")]
    pub scale: i32,
    #[prost(fixed64, tag = "7")]
    #[serde(deserialize_with = "number")]
    pub zero_count: u64,
    #[prost(message, optional, tag = "8")]
    pub positive: Option<Buckets>,
    #[prost(uint32, tag = "10")]
    #[serde(deserialize_with = "number")]
    pub flags: u32,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Buckets {
    #[prost(sint32, tag = "1")]
    #[serde(deserialize_with = "number")]
    pub offset: i32,
    #[prost(uint64, repeated, tag = "2")]
    #[serde(deserialize_with = "numbers")]
    pub bucket_counts: Vec<u64>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct SummaryDataPoint {
    #[prost(message, repeated, tag = "7")]
    pub attributes: Vec<KeyValue>,
}

/// The attributes of the process that a batch of spans or metrics comes from.
pub(super) fn resource(batch: Encoded) -> Result<Labels, Invalid> {
    let resource = batch.child((1, "resource"))?.map(Encoded::decode::<Resource>).transpose()?;
    Ok(labels(&resource.unwrap_or_default().attributes))
}

pub(super) fn labels(attributes: &[KeyValue]) -> Labels {
    Labels::new(attributes.iter().map(|pair| (pair.key.as_str(), pair.value.as_ref().map_or(0, hash_value))))
}

/// A number or a flag is hashed as the text that selects it in `labels`.
fn hash_value(value: &AnyValue) -> u64 {
    match &value.value {
        Some(Value::StringValue(text)) => hash(text),
        Some(Value::IntValue(number)) => hash(number.to_string()),
        Some(Value::DoubleValue(number)) => hash(number.to_string()),
        Some(Value::BoolValue(flag)) => hash(flag.to_string()),
        Some(Value::ArrayValue(array)) => hash(array.values.iter().map(hash_value).collect::<Vec<_>>()),
        Some(Value::KvlistValue(list)) => hash(labels(&list.values)),
        _ => hash(value.encode_to_vec()),
    }
}

/// In protobuf's JSON, any number may be quoted, and so may be `"NaN"` or `"Infinity"`.
struct Number<T>(T);

impl<'de, T: FromStr> Deserialize<'de> for Number<T> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(reader)?.get();
        let complaint =
            |_| D::Error::custom(format!("expected a number that fits {}", std::any::type_name::<T>()));
        text.trim_matches('"').parse().map(Self).map_err(complaint)
    }
}

fn optional<'de, D: Deserializer<'de>, T: FromStr>(reader: D) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(reader)?.map(|Number(number)| number))
}

fn number<'de, D: Deserializer<'de>, T: FromStr + Default>(reader: D) -> Result<T, D::Error> {
    Ok(optional(reader)?.unwrap_or_default())
}

fn numbers<'de, D: Deserializer<'de>, T: FromStr>(reader: D) -> Result<Vec<T>, D::Error> {
    let numbers = Option::<Vec<Number<T>>>::deserialize(reader)?.unwrap_or_default();
    Ok(numbers.into_iter().map(|Number(number)| number).collect())
}
