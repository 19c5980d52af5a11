//! What the name of a column or a field says about its cells.

const RATES: &str = "rps qps tps rpm qpm rate per throughput demand load traffic requests reqs";
const STATISTICS: &str = "sum avg mean average median p50 p90 p95 p99 value";
const TOTALS: &str = "count cnt n num total max hits calls";
const MEASURES: &str = "bytes size length duration latency elapsed time ms took rt ttft port id pid level v version token tokens";
const REQUEST_PARTS: &str =
    "method verb path url uri route endpoint request ip addr agent referer referrer proto protocol";
const REQUEST_IDS: [&str; 3] = ["requestid", "reqid", "traceid"];
const STATUSES: [&str; 4] = ["status", "statuscode", "responsecode", "httpcode"];
const TAGS: &str = "host hostname instance pod node server service job app endpoint route path region zone cluster \
                    namespace container tenant model field measurement tags";

/// In lower case: `res.statusCode` is `res`, `status` and `code`.
pub(crate) struct Name {
    words: Vec<String>,
    has_slash: bool,
}

impl Name {
    pub fn new(name: &str) -> Self {
        let (mut spaced, mut is_after_lower) = (String::new(), false);
        for letter in name.chars() {
            spaced.extend((is_after_lower && letter.is_uppercase()).then_some(' '));
            spaced.extend(letter.to_lowercase());
            is_after_lower = letter.is_lowercase();
        }
        let words = spaced.split(|mark: char| !mark.is_alphanumeric()).filter(|word| !word.is_empty());
        Self { words: words.map(str::to_owned).collect(), has_slash: name.contains('/') }
    }

    /// `list` has spaces between its words.
    pub fn has(&self, list: &str) -> bool {
        list.split(' ').any(|word| self.words.iter().any(|own| own == word))
    }

    pub fn ends_with(&self, list: &str) -> bool {
        self.words.last().is_some_and(|last| list.split(' ').any(|word| word == last))
    }

    /// Whether it is one of `list`, when its words are run together.
    pub fn is(&self, list: &str) -> bool {
        let joined = self.words.concat();
        list.split(' ').any(|name| name == joined)
    }

    pub fn is_rate(&self) -> bool {
        self.has(RATES) || (self.has_slash && self.ends_with("s sec second m min minute h hour"))
    }

    /// Of a number that sums up many requests.
    pub fn is_aggregate(&self) -> bool {
        self.is_rate() || self.has(STATISTICS) || (self.has(TOTALS) && !self.is_measure())
    }

    /// Of a number that one request can have.
    pub fn is_measure(&self) -> bool {
        self.has(MEASURES)
    }

    pub fn is_tokens(&self) -> bool {
        self.has("token tokens")
            || self.words.concat().ends_with("tokens")
            || self.is("inputlength outputlength")
    }

    pub fn is_status(&self) -> bool {
        let joined = self.words.concat();
        STATUSES.iter().any(|status| joined.ends_with(status))
    }

    /// Of text that one request can have.
    pub fn is_request_part(&self) -> bool {
        let joined = self.words.concat();
        self.ends_with(REQUEST_PARTS) || REQUEST_IDS.iter().any(|id| joined.ends_with(id))
    }

    pub fn is_tag(&self) -> bool {
        self.has(TAGS)
    }

    /// Whether it hints at a total for each row, or at any other unit than one a second.
    pub fn hints_at_another_unit(&self) -> bool {
        let joined = self.words.concat();
        ["count", "minute", "hour", "rpm"].iter().any(|word| joined.ends_with(word))
            || self.has("qpm hourly daily thousands millions krps kqps")
            || ((self.has_slash || self.has("per")) && self.has("m min minute h hr hour d day k"))
    }
}
