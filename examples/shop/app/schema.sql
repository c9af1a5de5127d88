CREATE TABLE category (
    id        INTEGER PRIMARY KEY,
    parent_id INTEGER REFERENCES category,
    name      TEXT NOT NULL
);

CREATE TABLE shop (
    id          INTEGER PRIMARY KEY,
    name        TEXT NOT NULL,
    category_id INTEGER NOT NULL REFERENCES category,
    on_sale     BOOLEAN NOT NULL DEFAULT FALSE
);
CREATE INDEX shop_by_category ON shop (category_id);

CREATE TABLE dictionary (
    code  TEXT NOT NULL,
    value TEXT NOT NULL,
    label TEXT NOT NULL,
    PRIMARY KEY (code, value)
);

INSERT INTO category VALUES
    (1, NULL, 'Food'), (2, NULL, 'Home'),
    (11, 1, 'Drinks'), (12, 1, 'Bakery'), (21, 2, 'Garden'), (22, 2, 'Kitchen'),
    (101, 11, 'Coffee'), (102, 11, 'Tea'), (103, 12, 'Bread'), (104, 12, 'Cakes'),
    (105, 21, 'Plants'), (106, 21, 'Tools'), (107, 22, 'Knives'), (108, 22, 'Pans');

WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 5000)
INSERT INTO shop SELECT id, 'Shop ' || id, 101 + id % 8, id BETWEEN 1001 AND 1200 FROM n;

INSERT INTO dictionary VALUES
    ('payment', 'card', 'Card'), ('payment', 'cash', 'Cash on delivery'),
    ('delivery', 'courier', 'Courier'), ('delivery', 'pickup', 'Pick up in store');
