-- The shop as it was before the sample's WAL begins.
CREATE TABLE customers (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    email text NOT NULL UNIQUE
);
CREATE TABLE products (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    price numeric(8, 2) NOT NULL,
    stock int NOT NULL
);
CREATE TABLE orders (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id int NOT NULL REFERENCES customers,
    status text NOT NULL DEFAULT 'new'
);
CREATE TABLE order_items (
    order_id int REFERENCES orders ON DELETE CASCADE,
    product_id int REFERENCES products,
    quantity int NOT NULL,
    PRIMARY KEY (order_id, product_id)
);

INSERT INTO customers (name, email) SELECT 'Customer ' || i, 'customer' || i || '@example.com' FROM generate_series(1, 5) i;
INSERT INTO products (name, price, stock) VALUES
    ('Kettle', 34.90, 12), ('Teapot', 22.50, 30), ('Mug', 7.25, 140), ('Coffee grinder', 58.00, 8),
    ('Baker''s scale', 19.99, 25), ('Bread knife', 27.40, 16);
INSERT INTO orders (customer_id, status) VALUES (1, 'shipped'), (2, 'shipped'), (3, 'paid'), (5, 'cancelled');
INSERT INTO order_items VALUES (1, 1, 1), (1, 3, 4), (2, 4, 1), (3, 2, 1), (3, 3, 2), (4, 6, 1);
